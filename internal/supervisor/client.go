package supervisor

import (
	"errors"
	"sync"
	"time"

	"agentwall/events"
	"agentwall/internal/control"
	"agentwall/internal/enforcer"
	"agentwall/internal/failure"
)

const (
	maxPolicyMessage = 64 << 20
	rereadTimeout    = 10 * time.Second
	// Questions are bounded by the gate, and packets may be dropped, so only a client that has stopped reading
	// fills this.
	outboxSize = 8192
)

// A clientLink sends to the client of the run in order, and never makes the wall wait for it: the client may be
// suspended together with its command.
type clientLink struct {
	conn    *control.Conn
	sources chan *control.Sources
	opened  chan struct{} // closed once Started is out
	sent    chan struct{} // closed once the outbox is drained

	mu     sync.Mutex
	wake   sync.Cond
	outbox []control.Message
	closed bool
}

func newClientLink(conn *control.Conn) *clientLink {
	c := &clientLink{conn: conn, sources: make(chan *control.Sources, 1), opened: make(chan struct{}), sent: make(chan struct{})}
	c.wake.L = &c.mu
	return c
}

// open sends the first message and lets the others follow. If a send fails, listenToClient fails too and ends the wall.
func (c *clientLink) open(started control.Message) {
	_ = c.conn.Send(started)
	closeFiles(started.Files)
	close(c.opened)
	go func() {
		defer close(c.sent)
		for batch := c.take(); len(batch) > 0; batch = c.take() {
			for _, m := range batch {
				_ = c.conn.Send(m)
			}
		}
	}()
}

func (c *clientLink) take() (batch []control.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.outbox) == 0 && !c.closed {
		c.wake.Wait()
	}
	batch, c.outbox = c.outbox, nil
	return batch
}

func (c *clientLink) send(m control.Message) {
	room := outboxSize
	if m.Packet != nil {
		room /= 2
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.outbox) < room {
		c.outbox = append(c.outbox, m)
		c.wake.Signal()
	}
}

// sendSurely is for the last messages, which a full outbox does not drop.
func (c *clientLink) sendSurely(m control.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outbox = append(c.outbox, m)
	c.wake.Signal()
}

// close sends the last message, and waits until the client has taken it or died.
func (c *clientLink) close(exit *control.Exit) {
	c.sendSurely(control.Message{Exit: exit})
	c.mu.Lock()
	c.closed = true
	c.wake.Signal()
	c.mu.Unlock()
	<-c.sent
}

// Write and Close make the link an events.Sink.
func (c *clientLink) Write(e events.Event) error {
	<-c.opened
	return c.conn.Send(control.Message{Event: &e})
}

func (c *clientLink) Close() error { return nil }

// reread has the client read the policy's files again, since a privileged process opens no path that a user chose.
func (c *clientLink) reread() ([]control.Source, error) {
	select {
	case <-c.sources: // the late answer to an earlier request
	default:
	}
	c.send(control.Message{Reread: &control.Empty{}})
	select {
	case sources := <-c.sources:
		if sources.Error != "" {
			return nil, errors.New(sources.Error)
		}
		return sources.Policy, nil
	case <-time.After(rereadTimeout):
		return nil, &failure.Error{Message: "the wall's agentwall process did not read the policy in time", Hint: "if it is suspended, resume it with fg or bg"}
	}
}

// listenToClient ends the wall when the client goes, since nobody would be left to hear of its denials.
func (s *supervisor) listenToClient() {
	for {
		m, err := s.client.conn.Receive()
		if err != nil {
			s.end(enforcer.Ending{})
			return
		}
		switch {
		case m.Signal != nil:
			if !s.workload.Signal(*m.Signal) {
				s.end(enforcer.Ending{})
			}
		case m.Answer != nil:
			_ = s.approvals.Answer(*m.Answer) // someone else may have answered first
		case m.Sources != nil:
			select {
			case s.client.sources <- m.Sources:
			default:
			}
		}
	}
}
