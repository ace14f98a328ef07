package pace

import (
	"time"

	"golang.org/x/time/rate"

	"agentwall/events"
)

// BurstSeconds is how many seconds' worth of events may be spent at once.
const BurstSeconds = 10

// Shares give each class of event an allowance of its own, so that allowed traffic cannot crowd out a denial, nor
// denials an approval or an exhausted budget. They are safe for concurrent use.
type Shares struct{ allowed, denied, other *rate.Limiter }

// NewShares allows each class that many events a second.
func NewShares(perSecond int) *Shares {
	share := func() *rate.Limiter { return rate.NewLimiter(rate.Limit(perSecond), perSecond*BurstSeconds) }
	return &Shares{share(), share(), share()}
}

// Allow spends one event of that kind.
func (s *Shares) Allow(kind events.Type, now time.Time) bool {
	switch kind {
	case events.Allow:
		return s.allowed.AllowN(now, 1)
	case events.Deny, events.Untrusted, events.Warning:
		return s.denied.AllowN(now, 1)
	default:
		return s.other.AllowN(now, 1)
	}
}
