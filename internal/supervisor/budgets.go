package supervisor

import (
	"errors"
	"sync"
	"time"

	"agentwall/events"
	"agentwall/loader"
	"agentwall/policy"
)

// budgets counts what the kernel does not. The counts outlive a change of policy.
type budgets struct {
	mu        sync.Mutex
	limits    policy.Budgets
	requests  uint64
	denials   uint64
	byRule    map[string]uint64 // requests, for each rule with a max
	clock     *time.Timer
	exhausted map[string]bool
}

func (w *wall) setBudgets(limits policy.Budgets) error {
	b := &w.budgets
	b.stopClock()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limits = limits
	if limits.Time > 0 {
		b.clock = time.AfterFunc(limits.Time-time.Since(w.status.Started), func() { w.exhaustBudget("time") })
	}
	return errors.Join(w.hooks.SetBudgets(kernelLimit(limits.Sent), kernelLimit(limits.Connections)), w.allowDenials())
}

func kernelLimit(budget policy.Budget) uint64 {
	if budget.Set {
		return budget.Max
	}
	return loader.NoLimit
}

func (b *budgets) stopClock() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.clock != nil {
		b.clock.Stop()
	}
}

// spendRequest counts one request against the requests budget and each limit, or against none if any has run out.
func (w *wall) spendRequest(limits []policy.Limit) bool {
	b := &w.budgets
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.exhausted) > 0 {
		return false
	}
	if b.limits.Requests.Set && b.requests >= b.limits.Requests.Max {
		w.exhaust("requests", "")
	}
	for _, limit := range limits {
		if b.byRule[limit.Rule] >= limit.Max {
			w.exhaust("max", limit.Rule)
		}
	}
	if len(b.exhausted) > 0 {
		return false
	}

	b.requests++
	if b.byRule == nil {
		b.byRule = map[string]uint64{}
	}
	for _, limit := range limits {
		b.byRule[limit.Rule]++
	}
	return true
}

func (w *wall) countDenials(n uint64) {
	b := &w.budgets
	b.mu.Lock()
	defer b.mu.Unlock()
	b.denials += n
	if b.limits.Denials.Set && (b.denials > b.limits.Denials.Max || w.allowDenials() != nil) {
		w.exhaust("denials", "")
	}
}

// allowDenials tells the kernel what remains of that budget. It is called with the budgets locked.
func (w *wall) allowDenials() error {
	b := &w.budgets
	if !b.limits.Denials.Set {
		return w.hooks.AllowDenials(loader.NoLimit)
	}
	return w.hooks.AllowDenials(b.limits.Denials.Max - min(b.denials, b.limits.Denials.Max))
}

func (w *wall) exhaustBudget(key string) {
	w.budgets.mu.Lock()
	defer w.budgets.mu.Unlock()
	w.exhaust(key, "")
}

// exhaust shuts the wall and ends the run. It is called with the budgets locked.
func (w *wall) exhaust(key, rule string) {
	b := &w.budgets
	if b.exhausted[key+rule] {
		return
	}
	if b.exhausted == nil {
		b.exhausted = map[string]bool{}
	}
	b.exhausted[key+rule] = true
	w.end(ending{gently: w.hooks.Shut() == nil})
	w.log.add(events.Event{Type: events.Budget, Reason: key, Rule: rule})
}
