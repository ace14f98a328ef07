// Package approval holds questions until the operator answers them. One yes settles exactly one question.
package approval

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"agentwall/internal/control"
	"agentwall/internal/failure"
	"agentwall/policy"
)

const (
	// MaxPending is how many questions may wait at once. Further ones are refused.
	MaxPending = 1024

	defaultTimeout = 2 * time.Minute
)

// An Outcome says how a question ended. Events give it as their reason.
type Outcome string

// The outcomes. Only the first two are a yes.
const (
	Approved   Outcome = "approved"
	Armed      Outcome = "armed"
	Refused    Outcome = "refused"
	NoApprover Outcome = "no_approver"
	TimedOut   Outcome = "timeout"
	Withdrawn  Outcome = "withdrawn" // the asker went away, or the wall ended
	Full       Outcome = "too_many_held"
)

// Yes reports whether the request may pass.
func (o Outcome) Yes() bool { return o == Approved || o == Armed }

// Config describes whom a Queue asks.
type Config struct {
	Wall    string
	Timeout time.Duration // zero means two minutes
	// Hold is false when there is nobody to ask: the answer is then no, at once, unless an arm matches.
	Hold bool
	// Ask announces a question, and Settled, always later, its end. Both may be nil. They are called with no lock
	// held, concurrently for different questions, and may call the Queue.
	Ask     func(control.Question)
	Settled func(control.Answer)
}

// A Queue holds the open questions and the arms of one wall. It is safe for concurrent use.
type Queue struct {
	config Config

	mu      sync.Mutex
	pending []*held // oldest first
	arms    []arm   // oldest first
	closed  bool
}

type held struct {
	question control.Question
	outcome  chan Outcome // receives once, from whoever takes the question off the queue
}

// New returns an empty queue.
func New(config Config) *Queue {
	if config.Timeout <= 0 {
		config.Timeout = defaultTimeout
	}
	return &Queue{config: config}
}

// Hold puts a question and waits for its outcome. It fills in the question's ID and Wall. If request is not nil, an
// arm that matches it is spent instead. Cancelling ctx withdraws the question.
func (q *Queue) Hold(ctx context.Context, question control.Question, request *policy.Request) Outcome {
	if ctx.Err() != nil {
		return Withdrawn
	}
	h, outcome := q.add(question, request)
	if h == nil {
		return outcome
	}
	id := h.question.ID
	timer := time.AfterFunc(q.config.Timeout, func() { q.settle(id, TimedOut) })
	defer timer.Stop()
	defer context.AfterFunc(ctx, func() { q.settle(id, Withdrawn) })()

	if q.config.Ask != nil {
		q.config.Ask(h.question)
	}
	outcome = <-h.outcome
	if q.config.Settled != nil {
		q.config.Settled(control.Answer{ID: id, Approve: outcome.Yes()})
	}
	return outcome
}

// add queues the question, or returns nil and the outcome that needs no waiting.
func (q *Queue) add(question control.Question, request *policy.Request) (*held, Outcome) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		return nil, Withdrawn
	case request != nil && q.spendArm(*request):
		return nil, Armed
	case !q.config.Hold:
		return nil, NoApprover
	case len(q.pending) >= MaxPending:
		return nil, Full
	}
	question.Wall = q.config.Wall
	// IDs are random so that a late answer cannot land on a later question, or on a later wall of the same name.
	for question.ID = ""; question.ID == "" || q.find(question.ID) >= 0; {
		question.ID = q.config.Wall + "-" + strings.ToLower(rand.Text()[:6])
	}
	h := &held{question: question, outcome: make(chan Outcome, 1)}
	q.pending = append(q.pending, h)
	return h, ""
}

func (q *Queue) find(id string) int {
	return slices.IndexFunc(q.pending, func(h *held) bool { return h.question.ID == id })
}

// settle ends a question, and reports whether it was still open.
func (q *Queue) settle(id string, outcome Outcome) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := q.find(id)
	if i < 0 {
		return false
	}
	q.pending[i].outcome <- outcome
	q.pending = slices.Delete(q.pending, i, i+1)
	return true
}

// Pending returns the open questions, oldest first.
func (q *Queue) Pending() []control.Question {
	q.mu.Lock()
	defer q.mu.Unlock()
	questions := make([]control.Question, len(q.pending))
	for i, h := range q.pending {
		questions[i] = h.question
	}
	return questions
}

// Answer settles an open question. Of several answers to one question, only the first succeeds.
func (q *Queue) Answer(answer control.Answer) error {
	outcome := Refused
	if answer.Approve {
		outcome = Approved
	}
	if !q.settle(answer.ID, outcome) {
		return &failure.Error{
			Message: fmt.Sprintf("no request %q is waiting: it may have been answered, withdrawn or timed out", answer.ID),
			Hint:    "list what is waiting with: agentwall pending",
		}
	}
	return nil
}

// Close withdraws every question, present and future.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, h := range q.pending {
		h.outcome <- Withdrawn
	}
	q.pending, q.arms, q.closed = nil, nil, true
}
