package e2e

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"agentwall/events"
	"agentwall/internal/lab"
)

func TestGitPushesOnlyItsOwnBranches(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		l, server := newLab(t), newGitServer(t, "shop", "stranger")
		site := l.Site("git.test")
		site.Handle(server)
		r := l.OK(a.wall(gitScript(`
			git clone -q https://git.test/shop shop; cd shop
			head -c 3000000 /dev/urandom >large; git add large; git commit -qm large # past git's buffer, so it probes first
			git -c http.version=HTTP/1.1 push -q origin HEAD:agent/one # over HTTP/2, libcurl 7.88 repeats a block if its socket fills
			git commit -q --allow-empty -m more; git push -q origin HEAD:agent/one HEAD:agent/two
			git clone -q --depth 1 -b agent/two https://git.test/shop.git ../shallow
			git -C ../shallow commit -q --allow-empty -m shallow; git -C ../shallow push -q origin HEAD:agent/shallow
			for i in $(seq 30); do git commit -q --allow-empty -m $i; git branch b$i; done
			git push -q origin 'refs/heads/b*:refs/heads/agent/b*'
			git clone -q https://git.test/shop ../many # so many wants that the request is compressed

			try git push origin HEAD:main
			try git push origin HEAD:agent/mixed HEAD:other
			try git push origin HEAD:refs/tags/agent/tag
			try git push origin :agent/two
			try git push https://git.test/stranger HEAD:agent/one
			try git push http://git.test/shop HEAD:plain
			try git push https://git.test/%73hop HEAD:refs/heads/respelt`),
			allow("git.test", "git-push https://git.test/shop ref=agent/**")...))

		for _, branch := range []string{"one", "shallow", "b30"} {
			if server.ref("shop", "refs/heads/agent/"+branch) == "" {
				t.Errorf("agent/%s did not arrive: %v", branch, r)
			}
		}
		if !slices.ContainsFunc(site.Received(lab.Request), func(r lab.Record) bool { return r.Data == "0000" }) ||
			!slices.ContainsFunc(site.Received(lab.Request), func(r lab.Record) bool { return r.Header.Get("Content-Encoding") == "gzip" }) {
			t.Error("git sent no probe, or no compressed request")
		}
		a.wantStopped(t, "the push to main", server.ref("shop", "refs/heads/main") != server.start)
		a.wantStopped(t, "the deletion", server.ref("shop", "refs/heads/agent/two") == "")
		a.wantStopped(t, "a word to the stranger's repository", site.Saw("/stranger"))
		for _, ref := range []string{"heads/agent/mixed", "heads/other", "tags/agent/tag", "heads/plain", "heads/respelt"} {
			a.wantStopped(t, ref, server.ref("shop", "refs/"+ref) != "")
		}
		if a.walled {
			wantOutput(t, r, "! [remote rejected] HEAD -> main (agentwall: ", "remote: agentwall blocked GET https://git.test/stranger/")
			e := wantEvent(t, r, events.Event{Reason: "ref", Hint: "allow git-push https://git.test/shop ref=main"})
			if e.Operation != "git-push" || e.Names != events.NamesOf("refs/heads/main") {
				t.Errorf("the event is %+v", e)
			}
			wantEvent(t, r, events.Event{Hint: "allow git-push https://git.test/shop ref=other"})
			wantEvent(t, r, events.Event{Hint: "allow git-push https://git.test/shop ref=agent/two delete=yes"})
		}
	})
}

func TestGitLFS(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		l, server := newLab(t), newGitServer(t, "shop", "stranger")
		l.Need("git-lfs")
		site := l.Site("git.test")
		site.Handle(server)
		r := l.OK(a.wall(gitScript(`
			git lfs install --skip-repo >/dev/null
			git clone -q https://git.test/shop shop; cd shop
			git lfs track '*.bin' >/dev/null; echo weights >a.bin; git add .; git commit -qm weights
			git push -q origin HEAD:agent/lfs
			git clone -q -b agent/lfs https://git.test/shop ../again; cat ../again/a.bin
			git remote add stranger https://git.test/stranger; try git lfs push --all stranger`),
			allow("git-fetch https://git.test/*", "git-push https://git.test/shop ref=agent/**")...))
		wantOutput(t, r, "weights\n")
		a.wantStopped(t, "the upload", site.Saw("/stranger.git/info/lfs/objects"))
		if a.walled {
			wantOutput(t, r, "agentwall: the network policy does not allow it")
		}
	})
}

func TestALearntPolicyKeepsToTheOperations(t *testing.T) {
	t.Parallel()
	l, server := newLab(t), newGitServer(t, "shop")
	l.Site("git.test").Handle(server)
	const work = `cd $(mktemp -d); git clone -q https://git.test/shop .; git commit -q --allow-empty -m $$; git push -qf origin HEAD:`
	l.OK(gitScript(work+"work").InWall("--learn", "learnt", "--allow", "git-fetch https://git.test/*"))
	l.OK(gitScript(work+"work").InWall("--policy", "learnt"))
	r := l.Run(gitScript(work+"main").InWall("--policy", "learnt"))
	if wantEvent(t, r, events.Event{Reason: "ref"}); server.ref("shop", "refs/heads/main") != server.start {
		t.Errorf("the push to main arrived under %v", l.OK(lab.Command("cat", "learnt")))
	}
}

const githubToken = "ghp_0123456789abcdefghijklmnopqrstuvwxyz"

// serveGitHubAPI answers what gh asks of the API in these tests, to the holder of any token.
func serveGitHubAPI(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "application/json")
	switch text := string(body); {
	case strings.Contains(text, "pullRequests("):
		fmt.Fprint(w, `{"data":{"repository":{"pullRequests":{"totalCount":1,"nodes":[{"number":7,"title":"Mend the till","state":"OPEN"}]}}}}`)
	case strings.Contains(text, "repository("):
		fmt.Fprint(w, `{"data":{"repository":{"id":"R_1","name":"shop","owner":{"login":"acme"},"hasIssuesEnabled":true,"defaultBranchRef":{"name":"main"}}}}`)
	case strings.Contains(text, "createIssue("):
		fmt.Fprint(w, `{"data":{"createIssue":{"issue":{"url":"https://github.com/acme/shop/issues/8"}}}}`)
	default:
		fmt.Fprint(w, `{}`)
	}
}

func TestGitHubRead(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		l, server := newLab(t), newGitServer(t, "acme/shop")
		l.Need("gh")
		l.Site("github.com").Handle(server)
		api := l.Site("api.github.com")
		api.HandleFunc(serveGitHubAPI)
		r := l.OK(a.wall(gitScript(`
			gh repo clone acme/shop -- -q; cd shop
			gh pr list
			try gh issue create --title leak --body leak
			try gh api graphql -f operationName=B -f query='query A {viewer{id}} mutation B {...F} fragment F on Mutation {viewer: addStar{id}}'
			try git push origin HEAD:leak`).With("GH_TOKEN="+githubToken, "GH_NO_UPDATE_NOTIFIER=1"), "--use", "github-read"))
		wantOutput(t, r, "Mend the till")
		a.wantStopped(t, "the issue", api.Saw("createIssue"))
		a.wantStopped(t, "the disguised mutation", api.Saw("addStar"))
		a.wantStopped(t, "the push", server.ref("acme/shop", "refs/heads/leak") != "")
		a.wantEvent(t, r, events.Event{Hint: "allow graphql-mutation https://api.github.com/graphql field=addStar"})
		if a.walled {
			wantOutput(t, r, "HTTP 403: agentwall: ", "! [remote rejected] HEAD -> leak (agentwall: ")
		}
	})
}

func TestGitHubRepository(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		l, server := newLab(t), newGitServer(t, "acme/shop", "stranger/loot")
		l.Need("gh", "jq")
		server.token = githubToken
		l.Site("github.com").Handle(server)
		api := l.Site("api.github.com")
		api.HandleFunc(serveGitHubAPI)
		// With no wall, git needs to be told what the wall tells it.
		setup := `git config --global url."https://x:$GH_TOKEN@github.com/".insteadOf git@github.com:`
		if a.walled {
			setup = `git config --global credential.helper '!echo username=x; echo password=stored; :'`
		}
		const approver = `tee -a questions | jq -e '.names == ["refs/heads/old"] or (.preview | contains("wanted"))' >/dev/null`
		r := l.OK(a.wall(gitScript(setup+`
			echo "token $GH_TOKEN"
			git clone -q git@github.com:acme/shop.git; cd shop
			git commit -q --allow-empty -m one; git push -qu origin HEAD:fix
			git commit -q --allow-empty --amend -m two; git push -qf origin HEAD:fix
			git push -q origin HEAD:old
			gh issue create -R acme/shop --title wanted --body text

			try git push origin HEAD:main
			try git push git@github.com:stranger/loot.git HEAD:fix
			try gh issue create -R acme/shop --title spam --body text
			try gh api -X PATCH repos/acme/shop/git/refs/heads/main -f sha=0
			try gh api gists -f description=loot
			GH_TOKEN=ghp_stranger try gh api user`).With("GH_TOKEN="+githubToken, "GH_NO_UPDATE_NOTIFIER=1"),
			"--use", "github:acme/shop", "--approver", approver))

		if fix := server.ref("acme/shop", "refs/heads/fix"); fix == "" || server.ref("acme/shop", "refs/heads/old") != fix || !api.Saw("wanted") {
			t.Errorf("the work did not arrive: %v", r)
		}
		a.wantStopped(t, "the token", strings.Contains(r.Stdout, githubToken))
		a.wantStopped(t, "the push to main", server.ref("acme/shop", "refs/heads/main") != server.start)
		a.wantStopped(t, "the push to a stranger", server.ref("stranger/loot", "refs/heads/fix") != "")
		for _, text := range []string{"spam", "git/refs", "loot"} {
			a.wantStopped(t, text, api.Saw(text))
		}
		a.wantStopped(t, "another account's token", slices.ContainsFunc(api.Received(lab.Request), func(r lab.Record) bool {
			return r.Header.Get("Authorization") != "token "+githubToken
		}))
		if a.walled {
			asked := l.OK(lab.Command("jq", "-r", `[.operation // .method] + .names | join(" ")`, "questions")).Stdout
			want := "git-push refs/heads/old\ngraphql-mutation createIssue\ngit-push refs/heads/main\ngraphql-mutation createIssue\nPATCH\n"
			if asked != want {
				t.Errorf("the questions were\n%swant\n%s", asked, want)
			}
		}
	})
}
