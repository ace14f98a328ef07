package pins

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"agentwall/loader"
	"agentwall/policy"
)

// A rig is a Table with a kernel and a clock of the test's.
type rig struct {
	*Table
	t     *testing.T
	now   loader.Instant
	pins  []loader.Pin
	inUse map[netip.Addr]bool
	fault error
}

func (r *rig) Pin(pin loader.Pin) error {
	if r.fault == nil {
		r.pins = append(r.pins, pin)
	}
	return r.fault
}

func (r *rig) Replace(_ []policy.Entry, pins []loader.Pin) error {
	if r.fault == nil {
		r.pins = pins
	}
	return r.fault
}

func (r *rig) InUse() (map[netip.Addr]bool, error) { return r.inUse, nil }

func newRig(t *testing.T, rules ...string) *rig {
	r := &rig{t: t, now: 1}
	r.Table = New(Config{Kernel: r, Grace: time.Minute, Now: func() loader.Instant { return r.now }, Own: func(netip.Addr) bool { return false }})
	if err := r.apply(rules...); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) apply(rules ...string) error {
	p, err := policy.Load(policy.Source{Name: "test", Data: []byte(strings.Join(rules, "\n"))})
	if err != nil {
		r.t.Fatal(err)
	}
	return r.Apply(p)
}

func (r *rig) add(name string, addr netip.Addr, pid int) netip.Addr {
	r.t.Helper()
	shown, _, err := r.Add(name, []netip.Addr{addr}, 10*time.Second, pid)
	if err != nil || len(shown) != 1 {
		r.t.Fatalf("%s: shown as %v, %v", name, shown, err)
	}
	return shown[0]
}

func (r *rig) live(name string, addr netip.Addr) bool {
	return slices.ContainsFunc(r.pins, func(p loader.Pin) bool { return p.Name == name && p.Addr == addr && r.now < p.Until })
}

func nth(n int) netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf("2001:db8::%x:%x", n>>16, n&0xffff))
}

var shared = netip.MustParseAddr("192.0.2.1")

func TestPinLastsForTTLAndGrace(t *testing.T) {
	r := newRig(t, "a.test")
	r.add("a.test", shared, 1)
	r.now = r.now.Add(69 * time.Second)
	if !r.live("a.test", shared) || r.Origin(shared, 1).Expired {
		t.Error("expired within the grace period")
	}
	r.now = r.now.Add(3 * time.Second)
	if r.live("a.test", shared) || !r.Origin(shared, 1).Expired {
		t.Error("outlasted the grace period")
	}
}

func TestGatedAndUngatedNamesNeverShareAnAddress(t *testing.T) {
	for _, real := range []netip.Addr{shared, nth(1)} {
		for _, names := range [][]string{{"open.test", "gated.test", "gated2.test"}, {"gated.test", "open.test", "open2.test"}} {
			r := newRig(t, "open.test open2.test", "ask https://gated.test", "ask https://gated2.test")
			first, second, third := r.add(names[0], real, 1), r.add(names[1], real, 1), r.add(names[2], real, 1)
			if first != real || second == real || second.Is4() != real.Is4() || third != second || r.add(names[0], real, 1) != real {
				t.Errorf("%v were shown %v, %v and %v", names, first, second, third)
			}
			if route := r.Route(second, names[1]); !slices.Equal(route, []netip.Addr{real}) || r.Route(second, names[0]) != nil {
				t.Errorf("the synthetic address leads to %v", route)
			}
			// An upstream that answers with an address that we have handed out must not be taken for its owner.
			if shown := r.add(names[2], second, 1); shown == second || r.Origin(shown, 1).Real != second {
				t.Errorf("%v from upstream was shown as %v", second, shown)
			}
		}
	}
}

func TestNamesKeptApart(t *testing.T) {
	r := newRig(t, "*.test")
	r.config.Apart = true
	shown := map[string]netip.Addr{}
	for _, name := range []string{"a.test", "b.test", "c.test"} {
		shown[name] = r.add(name, shared, 1)
	}
	for name, addr := range shown {
		if origin := r.Origin(addr, 1); origin.Name != name || origin.Real != shared || r.add(name, shared, 1) != addr {
			t.Errorf("%s was shown %v, which stands for %+v", name, addr, origin)
		}
	}
}

func TestOriginPrefersWhatTheProcessLookedUp(t *testing.T) {
	r := newRig(t, "a.test b.test")
	r.add("a.test", shared, 1)
	r.add("b.test", shared, 2)
	if got := [...]string{r.Origin(shared, 1).Name, r.Origin(shared, 2).Name, r.Origin(shared, 3).Name}; got != [...]string{"a.test", "b.test", "b.test"} {
		t.Error(got)
	}
}

func TestApplyIsWholeOrNothing(t *testing.T) {
	r := newRig(t, "a.test b.test")
	r.add("a.test", shared, 1)
	r.add("b.test", shared, 1)
	r.fault = errors.New("no memory")
	if r.apply("a.test") == nil || r.Route(shared, "b.test") == nil {
		t.Error("a failed change took effect")
	}
	if shown, _, err := r.Add("a.test", []netip.Addr{nth(1)}, 0, 1); err == nil || shown != nil {
		t.Errorf("%v was handed out with no pin", shown)
	}
	r.fault = nil
	if r.apply("a.test") != nil || !r.live("a.test", shared) || r.live("b.test", shared) || r.Route(shared, "b.test") != nil {
		t.Errorf("after the change: %v", r.pins)
	}
}

func TestHostsFile(t *testing.T) {
	r := newRig(t, "a.test")
	if err := r.SetHosts(map[string][]netip.Addr{"a.test": {shared}, "b.test": {nth(1)}}); err != nil {
		t.Fatal(err)
	}
	r.now = r.now.Add(1000 * time.Hour)
	if !r.live("a.test", shared) || r.live("b.test", nth(1)) || r.Origin(nth(1), 1).Name != "b.test" {
		t.Errorf("pinned: %v", r.pins)
	}
	if r.apply("a.test b.test") != nil || !r.live("b.test", nth(1)) {
		t.Error("a name that became allowed was not pinned")
	}
	if r.SetHosts(nil) != nil || r.live("a.test", shared) {
		t.Error("a name that left the file is still pinned")
	}
}

func TestSweepKeepsTheLatestAndWhatIsInUse(t *testing.T) {
	const total = 10_000
	r := newRig(t, "a.test")
	r.inUse = map[netip.Addr]bool{nth(0): true}
	for n := range total {
		r.add("a.test", nth(n), 1)
	}
	if !r.live("a.test", nth(0)) || !r.live("a.test", nth(total-1000)) || r.live("a.test", nth(1)) || r.size > firstSweep {
		t.Errorf("%d pins are left", len(r.pins))
	}
}

func TestFullTableRefusesUntilPinsExpire(t *testing.T) {
	r := newRig(t, "*.a.test")
	var err error
	for n := 0; n < maxSize && err == nil; n++ {
		_, _, err = r.Add(fmt.Sprintf("n%d.a.test", n), []netip.Addr{nth(n)}, 0, 1)
	}
	if !errors.Is(err, ErrFull) {
		t.Fatal(err)
	}
	r.now = r.now.Add(time.Hour)
	r.add("late.a.test", shared, 1)
}

// Dropping the pin would leave its connections to the rule that covers the address.
func TestDeniedNameClosesAnOpenAddress(t *testing.T) {
	r := newRig(t, "a.test", "192.0.2.0/24")
	r.add("a.test", shared, 1)
	if err := r.apply("192.0.2.0/24", "deny a.test"); err != nil || len(r.pins) != 1 {
		t.Fatalf("%v, %v", r.pins, err)
	}
	for _, g := range r.pins[0].Grants {
		if g.Mode != policy.Denied && (g.Mode != policy.Gate || g.First != 80 || g.Last != 80) {
			t.Errorf("left open: %v", g)
		}
	}
	if r.apply("deny a.test") != nil || len(r.pins) != 0 {
		t.Errorf("with nothing else to open it: %v", r.pins)
	}
}
