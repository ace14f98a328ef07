package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"agentwall/events"
	"agentwall/internal/control"
	"agentwall/internal/failure"
	"agentwall/internal/linux/footprint"
	"agentwall/policy"
)

// rules are a wall's policy at one moment. They never change once compiled.
type rules struct {
	sources  []control.Source // the run's flags and files
	live     []string         // the lines added since they were read
	accepted []string         // the lines that the operator said yes to, which a reload keeps
	ceiling  *policy.Policy
	// ceilingAudit has the ceiling only report what it would deny.
	ceilingAudit bool

	own     *policy.Policy // all but the ceiling
	inForce *policy.Policy
	// trial is own under a ceiling that is only being audited, and otherwise nil.
	trial *policy.Policy
}

// compile fills in the policies of r.
func (w *wall) compile(r rules) (_ *rules, err error) {
	var sources []policy.Source
	for _, source := range r.sources {
		sources = append(sources, policy.Source(source))
	}
	for _, line := range slices.Concat(r.accepted, r.live) {
		keyword, rest, _ := strings.Cut(line, " ")
		source := policy.Flag(keyword, rest)
		source.Name = "live rule"
		sources = append(sources, source)
	}
	size := 0
	for _, source := range sources {
		size += len(source.Data)
	}
	if limit := w.options.MaxPolicyBytes; limit > 0 && size > limit {
		return nil, fmt.Errorf("the policy has %d bytes, and this host allows %d", size, limit)
	}
	if r.own, err = policy.Load(sources...); err != nil {
		return nil, err
	}

	r.inForce, r.trial = r.own, nil
	if w.start.Audit {
		r.inForce = r.own.Audited()
	}
	if r.ceilingAudit && r.ceiling != nil {
		r.trial = r.inForce.Under(r.ceiling)
	} else {
		r.inForce = r.inForce.Under(r.ceiling)
	}
	return &r, nil
}

// nothingAllowed is the empty policy, whose hint for an attempt is the narrowest rule that allows it.
var nothingAllowed = sync.OnceValue(func() *policy.Policy {
	p, _ := policy.Load() // with no source, nothing can be wrong
	return p
})

// policy returns the policy in force.
func (w *wall) policy() *policy.Policy { return w.rules.Load().inForce }

// enforce puts compiled rules in force. On an error the old ones hold.
func (w *wall) enforce(r *rules) error {
	if err := w.pins.Apply(r.inForce); err != nil {
		return err
	}
	w.rules.Store(r)
	if err := w.setBudgets(r.inForce.Budgets()); err != nil {
		w.end(ending{cause: err})
		return err
	}
	return nil
}

// change applies edit to the running wall, whole or not at all, and cuts what is no longer allowed.
func (w *wall) change(what string, edit func(*rules)) (*control.Reply, error) {
	w.changing.Lock()
	defer w.changing.Unlock()
	defer footprint.Settle()
	old := w.rules.Load()
	draft := *old
	edit(&draft)
	next, err := w.compile(draft)
	if err != nil {
		return nil, err
	}
	if err := w.mayChange(old, next); err != nil {
		return nil, err
	}
	if err := w.enforce(next); err != nil {
		return nil, err
	}

	before, after := old.own.Lines(), next.own.Lines()
	reply := &control.Reply{Added: without(after, before), Removed: without(before, after), Cut: w.gate.Recheck()}
	cut, err := w.hooks.Cut()
	reply.Cut += cut
	if err != nil {
		reply.Warnings = append(reply.Warnings, "idle connections that are no longer allowed stay open, though nothing leaves on them: "+err.Error())
	}
	reply.Warnings = append(reply.Warnings, without(warnings(next.own), warnings(old.own))...)
	w.log.add(events.Event{Type: events.Policy, Detail: describeChange(what, reply)})
	return reply, nil
}

// mayChange refuses what is fixed when a wall starts, rather than seem to enforce it.
func (w *wall) mayChange(old, next *rules) error {
	if w.authority == nil && next.own.GatesTLS() {
		return &failure.Error{
			Message: "that needs the gate to read TLS, and this wall's programs do not trust the gate",
			Hint:    "programs read their roots at launch: start the wall with --gate",
		}
	}
	if !slices.Equal(old.own.Sockets(), next.own.Sockets()) {
		return &failure.Error{Message: "the unix sockets within a wall's reach are fixed when it starts", Hint: "start the wall again with the new rules"}
	}
	for _, socket := range w.sockets {
		if next.forbids(socket) {
			return fmt.Errorf("it does not allow the socket %q, which cannot be taken from a running wall", socket.path)
		}
	}
	return nil
}

// addRule adds one line, as a live rule or as one that the operator accepted.
func (w *wall) addRule(line string, accepted bool) (*control.Reply, error) {
	if strings.ContainsAny(line, "\r\n") {
		return nil, errors.New("a live rule is one line")
	}
	return w.change("live rule", func(r *rules) {
		list := &r.live
		if accepted {
			list = &r.accepted
		}
		if !slices.Contains(*list, line) {
			*list = append(slices.Clip(*list), line)
		}
	})
}

func (w *wall) reload() (*control.Reply, error) {
	sources, err := w.client.reread()
	if err != nil {
		return nil, err
	}
	return w.change("reload", func(r *rules) { r.sources, r.live = sources, nil })
}

// setCeiling ends a wall that a new ceiling cannot be applied to, since it would otherwise stay above it.
func (w *wall) setCeiling(ceiling *policy.Policy, audit bool) error {
	_, err := w.change("new ceiling", func(r *rules) { r.ceiling, r.ceilingAudit = ceiling, audit })
	if err != nil {
		err = fmt.Errorf("the wall was ended, since the new ceiling cannot be applied to it: %w", err)
		w.end(ending{gently: true, cause: err})
	}
	return err
}

func warnings(p *policy.Policy) (lines []string) {
	for _, warning := range p.Warnings(nil) {
		lines = append(lines, warning.String())
	}
	return lines
}

// without returns the lines of a that b lacks.
func without(a, b []string) []string {
	drop := make(map[string]bool, len(b))
	for _, line := range b {
		drop[line] = true
	}
	return slices.DeleteFunc(slices.Clone(a), func(line string) bool { return drop[line] })
}

func describeChange(what string, reply *control.Reply) string {
	const most = 5
	parts := []string{what}
	for _, side := range []struct {
		verb  string
		lines []string
	}{{"added", reply.Added}, {"removed", reply.Removed}} {
		switch n := len(side.lines); {
		case n > most:
			parts = append(parts, fmt.Sprintf("%s %d rules", side.verb, n))
		case n > 0:
			parts = append(parts, side.verb+" "+strings.Join(side.lines, ", "))
		}
	}
	if reply.Cut > 0 {
		parts = append(parts, fmt.Sprintf("connections cut: %d", reply.Cut))
	}
	return strings.Join(parts, "; ")
}
