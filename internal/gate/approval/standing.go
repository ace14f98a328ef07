package approval

import (
	"crypto/sha256"
	"slices"
)

// A likeness is the digest of a Case's Like, which may be as long as a URL.
type likeness [sha256.Size]byte

func (c Case) likeness() likeness { return sha256.Sum256([]byte(c.Like)) }

// stand approves the open questions that are like h, and those to come. The caller holds q.mu.
func (q *Queue) stand(h *held) {
	if h.Like == "" {
		return
	}
	q.standing[h.likeness()] = true
	for _, other := range slices.Clone(q.pending) {
		if other.Like == h.Like {
			q.end(other.Question.ID, Result{Outcome: Standing})
		}
	}
}

// Release lets through what the policy now allows unasked, and returns how many that is. Call it after each change.
func (q *Queue) Release() (released int) {
	q.mu.Lock()
	open := slices.Clone(q.pending)
	q.mu.Unlock()
	for _, h := range open {
		if q.release(h) {
			released++
		}
	}
	return released
}

func (q *Queue) release(h *held) bool {
	return h.Allowed != nil && h.Allowed() && q.settle(h.Question.ID, Released)
}
