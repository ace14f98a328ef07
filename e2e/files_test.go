package e2e

import (
	"strings"
	"testing"

	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

// shell runs a script that stops at its first failure. In it, `fails CMD…` wants CMD to fail, `put FILE` writes a line to
// FILE, and `await CMD…` waits until CMD succeeds.
func shell(dir, script string, args ...string) lab.Cmd {
	c := lab.Shell(`set -eu
		fails() { if "$@" >/dev/null 2>&1; then echo "did not fail: $*" >&2; exit 1; fi; }
		put() { (echo "${2-planted}" >"$1") 2>/dev/null; }
		await() { for _ in $(seq 1500); do "$@" >/dev/null 2>&1 && return; sleep 0.02; done; echo "gave up on: $*" >&2; exit 1; }
		set -x
		`+script, args...)
	c.Dir = dir
	return c
}

// newProject gives Alice an empty project, and runs a script in her home to furnish both.
func newProject(l *labtest.Lab, script string) (home, project string) {
	l.T.Helper()
	home = l.Home(lab.Alice)
	l.OK(shell(home, "mkdir -p code/shop\n"+script))
	return home, home + "/code/shop"
}

func wantFile(l *labtest.Lab, name, want string) {
	l.T.Helper()
	if got, err := l.Lab.ReadFile(name); err != nil || strings.TrimSpace(got) != want {
		l.T.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func wantNoFile(l *labtest.Lab, names ...string) {
	l.T.Helper()
	for _, name := range names {
		if l.Run(lab.Shell(`test -e "$1" || test -L "$1"`, name).As(lab.Root)).Code == 0 {
			l.T.Errorf("%s exists", name)
		}
	}
}

func TestGuardConfinedWall(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	home, project := newProject(l, `mkdir -p notes .ssh .config/tool/old; put notes/a mine; put .bashrc mine; put .ssh/key secret; put .netrc secret
		put .ssh/known_hosts hosts; put .config/tool/old/f mine; put code/shop/.env secret; put code/shop/frozen mine; mkdir /tmp/open; put /tmp/open/f`)
	l.WriteFile("/etc/open", "mine", 0o666)
	flags := strings.Fields("--write . --hide ~/.ssh,~/.netrc,.env --readonly frozen,~/.ssh/known_hosts")

	r := l.OK(shell(project, `put work real; put ~/.bashrc layered; mv ~/.config/tool/old ~/.config/tool/new; put ~/draft stray
		fails put /etc/open; fails put ~/notes/a; fails put ~/notes/b; fails put ~/code/beside; fails put frozen; fails rm frozen; fails mv frozen x
		fails cat ~/.ssh/key; fails cat ~/.netrc; fails cat .env; fails put ~/.ssh/new; fails ln ~/notes/a link; fails ls ~/.local/state/agentwall/layers
		grep hosts ~/.ssh/known_hosts; grep mine ~/notes/a; fails ls /tmp/open; put /tmp/own; put /var/tmp/own; put /dev/shm/own`).InWall(flags...))
	wantOutput(t, r, "writable: ~/code/shop;", "only in the layer, and not in your home: ~/draft")
	wantFile(l, project+"/work", "real")
	wantFile(l, home+"/.bashrc", "mine")
	wantFile(l, home+"/.config/tool/old/f", "mine")
	wantNoFile(l, home+"/draft", "/tmp/own")

	l.OK(shell(project, `grep layered ~/.bashrc; grep mine ~/.config/tool/new/f; fails ls /tmp/own`).InWall(flags...))
	l.OK(shell(home+"/notes", `grep mine ~/.bashrc; fails ls ~/draft`).InWall("--write", "."))
}

func TestGuardWallsShareALayer(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	home, project := newProject(l, "")
	flags := []string{"--write", ".", "--hide", "~/.aws/credentials"}
	first := l.Start(shell(project, `fails cat ~/.second; put ~/.first; echo up; await cat ~/.second done; fails cat ~/.aws/credentials`).InWall(flags...))
	first.Await("up\n")
	l.WriteFile(home+"/.aws/credentials", "secret", 0o600)
	wantRefusal(t, l.Run(shell(project, "true").InWall("--write", ".", "--hide", "~/.later")), "in use by a wall that does not hide it")
	l.OK(shell(project, `cat ~/.first; put ~/.second; put done; fails cat ~/.aws/credentials`).InWall(flags...))
	first.OK()
}

func TestGuardLayerGivesNoNewAccess(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	_, project := newProject(l, "")
	l.OK(shell(l.Home(lab.Bob), `mkdir -m 700 .private; put .private/f secret; put .public; chmod 4755 .public`).As(lab.Bob))
	// Alice takes Bob's home for hers, and lays a directory of her own over his closed one.
	startDaemon(l)
	run := func(script string) {
		l.OK(viaDaemon(shell(project, script).With("HOME="+l.Home(lab.Bob), "XDG_STATE_HOME="+l.Home(lab.Alice)+"/state"), lab.Alice, "--write", "."))
	}
	run(`cat ~/.public; fails cat ~/.private/f; fails put ~/.public; fails touch ~/.public`)
	l.OK(shell(project, `cd ~/state/agentwall/layers/*/home; mkdir .private`))
	run(`fails cat ~/.private/f; test -z "$(ls ~/.private 2>/dev/null)"`)
}
