package supervisor

import (
	"context"

	"agentwall/internal/control"
	"agentwall/internal/gate/proxy"
)

// about answers doctor. It tries the daemon's proxy itself, since the caller may not have the credentials.
func (t terms) about() *control.Reply {
	reply := &control.Reply{Release: control.Release}
	if t.proxy == nil {
		return reply
	}
	reply.Proxy = new(control.ProxyCheck)
	p, err := proxy.Parse(t.proxy.URL)
	if err == nil {
		reply.Proxy.URL, err = p.String(), p.Check(context.Background())
	}
	if err != nil {
		reply.Proxy.Error = err.Error()
	}
	return reply
}
