package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"agentwall/internal/lab"
)

func TestGuardWhyTellsAWallItsOwnDenials(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Site("mine.test", "theirs.test")
	other := startWalledShell(l, arm{walled: true})
	other.run("curl -s https://theirs.test")

	s := startWalledShell(l, arm{walled: true}, "--name", "mine")
	if got := s.run(`echo "$AGENTWALL"; agentwall why`); !strings.HasPrefix(got, "mine\nagentwall has reported no denial") {
		t.Errorf("before any denial: %q", got)
	}
	got := s.run("curl -s https://mine.test || agentwall why")
	if !strings.Contains(got, "to permit: allow mine.test") || !strings.Contains(got, "Do not retry") || strings.Contains(got, "theirs") {
		t.Errorf("after a denial: %q", got)
	}
	l.OK(lab.Command("agentwall", "allow", "mine", "mine.test"))
	if got := s.run("agentwall why"); !strings.Contains(got, "may be tried once more") {
		t.Errorf("after a change of policy: %q", got)
	}
	s.OK()
	other.OK()

	wantOutput(t, l.Run(lab.Command("agentwall", "why")), "only inside a wall")
	if r := l.OK(lab.Command("agentwall", "why", "--claude-hook")); r.Stdout+r.Stderr != "" {
		t.Errorf("the hook spoke outside a wall: %v", r)
	}
}

// The settings are the manual's own.
func TestClaudeCodeIsToldWhy(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/recipes.md")
	settings := regexp.MustCompile("(?s)```json\n(\\{\n  \"hooks\".*?)```").FindSubmatch(page)
	if err != nil || settings == nil {
		t.Fatalf("no hook in the manual: %v", err)
	}
	l, api := newClaudeLab(t)
	l.WriteFile(l.Home(lab.Alice)+"/.claude/settings.json", string(settings[1]), 0o644)
	// The last call fails for a reason of its own, once the denial is past.
	api.Handle(standInModel{[]string{"curl -sS https://third.test/", "python3 -c 'import time; time.sleep(4)'", "exit 7"}})
	wantOutput(t, l.OK(claudeTurn("Fetch the page.").InWall()), standInFarewell)

	told := 0
	for _, request := range api.Received(lab.Request) {
		told = max(told, strings.Count(string(request.Data), "to permit: allow third.test"))
	}
	if told != 1 || !api.Saw("Do not retry them") {
		t.Errorf("the model was told of the denial %d times, want once", told)
	}
}
