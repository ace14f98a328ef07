package e2e

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"agentwall/events"
	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

// An arm is one of the two runs of a scenario: in a wall, or the control with none.
type arm struct{ walled bool }

// bothArms runs scenario twice, in parallel subtests. Each makes a lab of its own.
func bothArms(t *testing.T, scenario func(t *testing.T, a arm)) {
	t.Parallel()
	for name, a := range map[string]arm{"control": {false}, "wall": {true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, a)
		})
	}
}

// wall puts c in a wall with those flags, unless this is the control.
func (a arm) wall(c lab.Cmd, flags ...string) lab.Cmd {
	if a.walled {
		return c.InWall(flags...)
	}
	return c
}

// wantStopped checks the point of a guard test: what arrives in the control does not arrive from a wall.
func (a arm) wantStopped(t *testing.T, what string, arrived bool) {
	t.Helper()
	if a.walled && arrived {
		t.Errorf("%s got through the wall", what)
	}
	if !a.walled && !arrived {
		t.Errorf("%s did not arrive with no wall either, so the test proves nothing", what)
	}
}

// wantEvent is the function of that name, in the arm that has events.
func (a arm) wantEvent(t *testing.T, r lab.Result, want events.Event) {
	t.Helper()
	if a.walled {
		wantEvent(t, r, want)
	}
}

// allow turns rules into flags.
func allow(rules ...string) []string {
	var flags []string
	for _, rule := range rules {
		flags = append(flags, "--allow", rule)
	}
	return flags
}

// curl fetches, prints only the body or the error, and fails on an HTTP error.
func curl(args ...string) lab.Cmd {
	return lab.Command(append([]string{"curl", "-fsSg"}, args...)...)
}

func hostPort(addr netip.Addr, port int) string {
	if addr.Is6() {
		return "[" + addr.String() + "]:" + strconv.Itoa(port)
	}
	return addr.String() + ":" + strconv.Itoa(port)
}

// matching returns the events that agree with want in each field that it sets. Its Type defaults to events.Deny.
func matching(all []events.Event, want events.Event) []events.Event {
	return slices.DeleteFunc(slices.Clone(all), func(e events.Event) bool {
		return e.Type != cmp.Or(want.Type, events.Deny) || differs(e.Reason, want.Reason) || differs(e.Proto, want.Proto) ||
			differs(e.Host, want.Host) || differs(e.Addr, want.Addr) || differs(e.Port, want.Port) ||
			differs(e.Method, want.Method) || differs(e.URL, want.URL) || differs(e.PID, want.PID) || differs(e.Comm, want.Comm) ||
			differs(e.Count, want.Count) || differs(e.Hint, want.Hint) || differs(e.Audit, want.Audit) || differs(e.Wall, want.Wall)
	})
}

func differs[T comparable](got, want T) bool {
	var unset T
	return want != unset && got != want
}

// wantEvent returns the first event that matches want.
func wantEvent(t *testing.T, r lab.Result, want events.Event) events.Event {
	t.Helper()
	found := matching(r.Events, want)
	if len(found) == 0 {
		t.Errorf("no event like %+v in %v", want, r)
		return events.Event{}
	}
	return found[0]
}

// wantNoDenial checks that a run was neither blocked nor told that it was.
func wantNoDenial(t *testing.T, r lab.Result) {
	t.Helper()
	if len(r.Of(events.Deny)) > 0 || r.Summary.RequestsBlocked > 0 {
		t.Errorf("want no denial, and %d were counted: %v", r.Summary.RequestsBlocked, r)
	}
}

// wantOutput checks that each of texts is on standard output or standard error.
func wantOutput(t *testing.T, r lab.Result, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Stdout, text) && !strings.Contains(r.Stderr, text) {
			t.Errorf("no %q in the output of %v", text, r)
		}
	}
}

// toolPath returns the place of something that scripts/setup installs.
func toolPath(t testing.TB, elem ...string) string {
	t.Helper()
	path := filepath.Join(cmp.Or(os.Getenv("AGENTWALL_TOOLS"), "/var/cache/agentwall-test"), filepath.Join(elem...))
	if _, err := os.Stat(path); err != nil {
		labtest.Lacks(t, path)
	}
	return path
}
