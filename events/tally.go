package events

import (
	"cmp"
	"slices"
	"strings"
	"sync"
)

const (
	mostTargets   = 1000
	mostPerFamily = 100
	longestTarget = 512
	longestHint   = 4096 // a longer one is no policy line
)

// A Tally totals a run's events. The zero value is ready, and it is safe for concurrent use.
//
// Its counts are exact and its list is bounded. Past 100 targets in one domain or address block the rest of those
// share a line, so that a scan or a DNS tunnel leaves room for other denials; past 1,000 in all, so does the rest.
type Tally struct {
	mu       sync.Mutex
	counters Counters
	lost     uint64
	denied   map[Denial]uint64 // the keys have no Count
	families map[string]int
}

// Add counts one event. Give it each attempt once: before a Coalescer or after it. A denial with Audit is listed,
// and not counted as blocked.
func (t *Tally) Add(e Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch e.Type {
	case Deny:
		if !e.Audit {
			t.counters.RequestsBlocked += e.attempts()
		}
		t.list(e)
	case Refused:
		t.counters.ConfirmationsRefused += e.attempts()
	case Budget:
		t.counters.BudgetsExhausted++
	case Lost:
		t.lost += e.attempts()
	default:
	}
}

func (t *Tally) list(e Event) {
	if t.denied == nil {
		t.denied, t.families = make(map[Denial]uint64), make(map[string]int)
	}
	d := Denial{Target: clip(e.Target()), Audit: e.Audit, Preset: e.Preset}
	if len(e.Hint) <= longestHint {
		d.Hint = e.Hint
	}
	if t.denied[d] == 0 {
		family := familyOf(e)
		if t.families[family] >= mostPerFamily {
			d = Denial{Target: "(other targets in " + family + ")", Audit: e.Audit}
		} else if len(t.denied) < mostTargets {
			t.families[family]++
		}
		if t.denied[d] == 0 && len(t.denied) >= mostTargets {
			d = Denial{Target: "(other targets)", Audit: e.Audit}
		}
	}
	t.denied[d] += e.attempts()
}

// familyOf names the last two labels of e's host, or else the block of its address.
func familyOf(e Event) string {
	if e.Host != "" || !e.Addr.IsValid() {
		last := max(strings.LastIndexByte(e.Host, '.'), 0)
		return clip(e.Host[strings.LastIndexByte(e.Host[:last], '.')+1:])
	}
	bits := 48
	if e.Addr.Is4() {
		bits = 16
	}
	block, _ := e.Addr.Prefix(bits) // fails only for a length that does not fit the address
	return block.String()
}

// clip returns a bounded copy, which does not keep a larger string alive.
func clip(s string) string {
	if len(s) > longestTarget {
		return strings.ToValidUTF8(s[:longestTarget], "") + "…"
	}
	return strings.Clone(s)
}

// Counters returns the totals so far.
func (t *Tally) Counters() Counters {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counters
}

// Summary returns the totals so far, and the denials, the most frequent first. Wall, ExitCode and Added are the
// caller's to fill.
func (t *Tally) Summary() Summary {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := Summary{Counters: t.counters, EventsLost: t.lost, Denied: make([]Denial, 0, len(t.denied))}
	for d, count := range t.denied {
		d.Count = count
		s.Denied = append(s.Denied, d)
	}
	slices.SortFunc(s.Denied, func(a, b Denial) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Hint, b.Hint))
	})
	return s
}
