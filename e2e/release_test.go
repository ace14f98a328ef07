package e2e

import (
	"encoding/json"
	"testing"

	"agentwall/events"
	"agentwall/internal/lab"
)

// An upgrade leaves old clients and old walls beside a new daemon and new commands, or a new client beside the old daemon.
func TestReleaseWorksWithToday(t *testing.T) {
	t.Parallel()
	const today, released = "agentwall", "agentwall-released"
	for name, c := range map[string]struct {
		daemon, client, commands string
		caller                   lab.User
	}{
		"old client":   {today, released, today, lab.Alice},
		"old wall":     {today, released, today, lab.Root},
		"old commands": {today, today, released, lab.Alice},
		"old daemon":   {released, today, today, lab.Alice},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLabWith(t, map[string]string{released: toolPath(t, "bin", released)})
			l.Site("allowed.test")
			later, capped, office := l.Site("later.test"), l.Site("capped.test"), l.Site("office.test")
			l.WriteFile(ceilingFile, "allow *\ndeny capped.test\n", 0o644)
			l.Start(lab.Command(c.daemon, "daemon", "--events", daemonLog(l)).As(lab.Root)).Await("ready")

			run := fetcherCommand().As(c.caller)
			run.Args = append([]string{c.client, "run", "--name", "w", "--wait-for-approval", "--allow", "allowed.test,capped.test", "--ask", "GET office.test", "--"}, run.Args...)
			f := startFetcher(l, run)
			f.want(t, "https://allowed.test/", true)
			f.want(t, "https://later.test/", false)
			if c.caller != lab.Root { // the ceiling does not bind root
				f.want(t, "https://capped.test/", false)
			}
			if len(later.Received())+len(capped.Received()) > 0 {
				t.Error("the wall did not hold")
			}
			awaitLogged(l, events.Event{Wall: "w", Host: "later.test"})

			command := func(args ...string) lab.Result {
				return l.OK(lab.Command(append([]string{c.commands}, args...)...).As(c.caller))
			}
			wantOutput(t, command("status", "--json"), `"w"`)
			command("allow", "w", "later.test")
			f.want(t, "https://later.test/", true)

			f.Send("held https://office.test/")
			var pending []struct{ ID string }
			l.Eventually("a question", func() bool {
				return json.Unmarshal([]byte(command("pending", "--json").Stdout), &pending) == nil && len(pending) == 1
			})
			command("approve", pending[0].ID)
			f.Await("held yes")
			if got := office.Received(lab.Request); len(got) != 1 {
				t.Errorf("the server got %v", got)
			}
			command("stop", "w")
			l.Eventually("no cgroup is left", func() bool { return len(l.Cgroups()) == 0 })
		})
	}
}
