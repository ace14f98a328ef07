package e2e

import (
	"strings"
	"testing"

	"agentwall/events"
	"agentwall/internal/lab/labtest"
)

var workspace = []string{"--use", "workspace"}

// newCheckout gives Alice a clone with one commit, whose origin lies in the project's ignored folder "remote".
func newCheckout(l *labtest.Lab, more string) (home, project string) {
	l.T.Helper()
	l.Need("git")
	return newProject(l, `git config --global user.name Alice; git config --global user.email alice@example.com
		git config --global init.defaultBranch main; git config --global protocol.file.allow always
		cd code/shop; git init -q; git init -q --bare remote; git remote add origin "$PWD/remote"
		printf 'remote\n.env\n' >.gitignore; put README one; git add -A; git commit -qm first; git push -qu origin main
		`+more)
}

func TestWorkspaceGitWorks(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	_, project := newCheckout(l, `put .env secret; git checkout -qb editor; mkdir .vscode; put .vscode/tasks.json theirs
		git add -A; git commit -qm tasks; git checkout -q main`)
	r := l.OK(shell(project, `git checkout -qb topic --track origin/main; put a; git add -A; git commit -qm a
		put README two; git stash -q; git checkout -q main; put b; git add b; git commit -qm b
		git checkout -q topic; git rebase -q main; git stash pop -q; git commit -qam two
		git push -qu origin topic; git branch -m renamed; git gc -q; git worktree add -q tree -b side; git -C tree commit -q --allow-empty -m side
		git clone -q remote clone; git -C clone commit -q --allow-empty -m inner; git merge -q --no-edit editor; sleep 0.3; cat .vscode/tasks.json`).InWall(workspace...))
	if strings.Contains(r.Stderr, "error:") || len(matching(r.Events, events.Event{Type: events.File, Reason: events.FileSetAside})) > 0 {
		t.Errorf("git met the wall: %v", r)
	}
	wantOutput(t, r, "changed "+project+"/.vscode/tasks.json")
	l.OK(shell(project, `test "$(git rev-parse --abbrev-ref renamed@{upstream})" = origin/topic; test ! -L .git/config
		git -C clone push -q; git -C tree status; test "$(git status --porcelain)" = "$(printf '?? clone/\n?? tree/')"`))
}
