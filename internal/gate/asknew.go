package gate

import (
	"context"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"agentwall/events"
	"agentwall/internal/control"
	"agentwall/internal/gate/approval"
	"agentwall/internal/gate/socket"
	"agentwall/policy"
)

// maxNames is how many names and ports are asked about in one run. Later ones are denied unasked.
const maxNames = 4096

// A nameSet remembers the names and ports that have been put to the operator.
type nameSet struct {
	mu    sync.Mutex
	asked map[namePort]chan struct{} // closed once the answer has taken effect
}

type namePort struct {
	name string
	port uint16
}

// askable reports whether only the lack of a rule stands in the way. Audit lifts exactly that: not a deny, nor the
// ceiling.
func askable(p *policy.Policy, decide func(*policy.Policy) policy.Decision) bool {
	d := decide(p)
	return d.Action == policy.Deny && d.Reason == policy.NotAllowed && decide(p.Audited()).Action != policy.Deny
}

// askAboutName puts an unlisted name to the operator, if that is all that stops this request.
func (x *exchange) askAboutName() {
	described := x.describe(netip.Addr{})
	if askable(x.gate.wall.Policy(), func(p *policy.Policy) policy.Decision { return p.Request(described) }) {
		x.conn.askNew(x.ctx, "http", "allow "+x.origin(), x.client.left())
	}
}

// askAboutDial does the same for a connection, of TLS or of any bytes.
func (c *conn) askAboutDial(tls bool) {
	dial := policy.Dial{Proto: policy.TCP, Host: c.unlisted, Port: c.caller.Asked.Port(), TLS: tls}
	p := c.gate.wall.Policy()
	if !askable(p, func(p *policy.Policy) policy.Decision { return p.Connect(dial) }) {
		return
	}
	proto, rule := "tcp", p.Connect(dial).Hint
	if tls {
		proto = "tls"
	}
	c.readWithin(0)
	w := socket.StartWatch(c.tcp, unix.POLLRDHUP, make(chan struct{}))
	defer w.Stop()
	c.askNew(c.ctx, proto, rule, w.Fired)
}

// askNew waits until the one question about this name and port has been answered, or the client has left. The
// question outlives the client, which may well give up before a person answers, and then try again.
func (c *conn) askNew(ctx context.Context, proto, rule string, left <-chan struct{}) {
	names, key := &c.gate.names, namePort{c.unlisted, c.caller.Asked.Port()}
	names.mu.Lock()
	answered := names.asked[key]
	if answered == nil && len(names.asked) < maxNames && rule != "" && c.gate.begin() {
		if names.asked == nil {
			names.asked = make(map[namePort]chan struct{})
		}
		answered = make(chan struct{})
		names.asked[key] = answered
		go func() {
			defer c.gate.running.Done()
			defer close(answered)
			if c.putName(proto, rule) == approval.Full { // it was never put, so it may be later
				names.mu.Lock()
				defer names.mu.Unlock()
				delete(names.asked, key)
			}
		}()
	}
	names.mu.Unlock()
	if answered != nil {
		select {
		case <-answered:
		case <-left:
		case <-ctx.Done():
		}
	}
}

func (c *conn) putName(proto, rule string) approval.Outcome {
	g := c.gate
	question := control.Question{Host: c.unlisted, Port: c.caller.Asked.Port(), Hint: rule, Process: c.caller.Process}
	outcome := g.approvals.Hold(g.ctx, question, nil)
	e := c.event(events.Refused, proto, c.unlisted)
	e.Hint = rule
	if outcome.Yes() {
		e.Type = events.Approved
		if err := g.wall.Accept(g.ctx, c.unlisted, rule); err != nil {
			e.Detail = err.Error()
		}
	} else {
		e.Reason = string(outcome)
	}
	g.wall.Report(e)
	return outcome
}
