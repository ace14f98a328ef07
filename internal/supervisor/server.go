package supervisor

import (
	"errors"
	"net"
	"time"

	"agentwall/events"
	"agentwall/internal/control"
	"agentwall/internal/enforcer"
	"agentwall/internal/engines"
	"agentwall/internal/failure"
)

const (
	maxControlConnections = 64
	controlTimeout        = 5 * time.Second // for a request to arrive, and for each reply to be taken
)

// serveControl answers on the wall's control socket until it is closed.
func (s *supervisor) serveControl() {
	slots := make(chan struct{}, maxControlConnections)
	for {
		socket, err := s.registration.Listener().AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors
			continue
		}
		conn := control.NewConn(socket)
		// Checked ahead of the slots, so that those who have no business here cannot use them up.
		if err := conn.Inspect(s.mayControl); err != nil {
			reply(conn, nil, err)
			continue
		}
		select {
		case slots <- struct{}{}:
			s.requests.Go(func() {
				answer, err := s.answer(conn)
				reply(conn, answer, err)
				<-slots
			})
		default:
			reply(conn, nil, errors.New("too many connections to this wall's control socket"))
		}
	}
}

func (s *supervisor) mayControl(peer control.Peer) error {
	if peer.UID != 0 && peer.UID != s.status.UID {
		return errors.New("only a wall's owner and root may control it")
	}
	return refuseWalled(peer)
}

func reply(conn *control.Conn, answer *control.Reply, err error) {
	defer conn.Close()
	m := control.Message{Reply: answer}
	if err != nil {
		m = control.Message{Failure: failure.From(err)}
	}
	_ = sendWithin(conn, m) // the asker may have gone
}

func sendWithin(conn *control.Conn, m control.Message) error {
	if err := conn.SetWriteDeadline(time.Now().Add(controlTimeout)); err != nil {
		return err
	}
	return conn.Send(m)
}

func (s *supervisor) answer(conn *control.Conn) (*control.Reply, error) {
	conn.SetLimit(control.MaxRequestBytes, 0)
	if err := conn.SetReadDeadline(time.Now().Add(controlTimeout)); err != nil {
		return nil, err
	}
	m, err := conn.Receive()
	if err != nil {
		return nil, err
	}
	done := &control.Reply{}
	switch {
	case m.Status != nil:
		status := s.currentStatus()
		if done.Status = &status; s.container != nil {
			done.Root = s.enforcer.Root()
		}
		return done, nil
	case m.Watch != nil:
		return done, s.watch(conn, m.Watch.Follow)
	case m.Change != nil:
		return s.enforcer.AddRule(m.Change.Rule, false)
	case m.Reload != nil:
		sources, err := s.reread()
		if err != nil {
			return nil, err
		}
		return s.enforcer.Reload(sources)
	case m.Stop != nil:
		s.end(enforcer.Ending{Gently: true})
		<-s.ended
		return done, nil
	case m.Pending != nil:
		return &control.Reply{Pending: s.approvals.Pending()}, nil
	case m.Answer != nil:
		return done, s.approvals.Answer(*m.Answer)
	case m.Arm != nil:
		return done, s.approvals.Arm(*m.Arm)
	case m.Disarm != nil:
		s.approvals.Disarm()
		return done, nil
	}
	return nil, &failure.Error{Message: "this wall does not know that request", Hint: "it was started by an older agentwall; start it again"}
}

func (s *supervisor) reread() (control.Sources, error) {
	if s.container != nil {
		rules, err := engines.ReadPolicy("", *s.container)
		return rules.Sources, err
	}
	sources, err := s.client.reread()
	return control.Sources{Policy: sources}, err
}

func (s *supervisor) currentStatus() control.Status {
	status, summary := s.status, s.log.summary()
	status.Counters, status.EventsLost = summary.Counters, summary.EventsLost
	status.Pending = len(s.approvals.Pending())
	status.Traffic = s.enforcer.LiveTraffic()
	return status
}

// watch sends the recent events and, to a follower, the rest until the wall ends or the follower leaves.
func (s *supervisor) watch(conn *control.Conn, follow bool) error {
	f := &follower{conn: conn, caughtUp: make(chan struct{}), closed: make(chan struct{})}
	var sink events.Sink
	if follow {
		sink = f
	}
	recent, stop := s.log.watch(sink)
	var err error
	for i := 0; err == nil && i < len(recent); i++ {
		err = sendWithin(conn, control.Message{Event: &recent[i]})
	}
	if !follow {
		return err
	}
	// From here a reader may pause for as long as it likes: its queue is bounded.
	err = errors.Join(err, conn.SetDeadline(time.Time{}))
	close(f.caughtUp)
	go func() {
		if err == nil {
			_, _ = conn.Receive() // returns when the follower hangs up
		}
		stop()
	}()
	<-f.closed
	return err
}

// A follower is the events.Sink of one `events --follow`.
type follower struct {
	conn             *control.Conn
	caughtUp, closed chan struct{}
}

func (f *follower) Write(e events.Event) error {
	<-f.caughtUp
	return f.conn.Send(control.Message{Event: &e})
}

func (f *follower) Close() error {
	close(f.closed)
	return nil
}
