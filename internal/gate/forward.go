package gate

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"agentwall/internal/gate/http1"
	"agentwall/internal/gate/refusal"
	"agentwall/internal/gate/socket"
	"agentwall/internal/gate/upstream"
	"agentwall/policy"
)

// forward sends the request to the origin, once, and streams the response back.
func (x *exchange) forward() {
	if !x.gate.wall.Spend(x.decision.Limits) {
		x.block(http.StatusForbidden, refusal.ReasonBudget, "the run's budget is exhausted", operatorOnly)
		return
	}
	if !x.approved {
		x.reportPassing()
	}
	o := upstream.Origin{Scheme: x.conn.scheme, Host: x.host, Port: x.conn.caller.Asked.Port(), HTTP2: x.http2}
	header := x.outboundHeader()
	const attempts = 3
	for attempt := 1; ; attempt++ {
		u, reused, err := x.gate.origins.Get(x.ctx, o, x.addrs)
		if err != nil {
			x.fail(err, false)
			return
		}
		if x.send(u, header, reused && attempt < attempts) {
			return
		}
	}
}

// outboundHeader returns the client's fields, less those that were meant for the gate.
func (x *exchange) outboundHeader() http.Header {
	header := x.header
	trailers := httpguts.HeaderValuesContainsToken(header["Te"], "trailers")
	upgrade := header["Upgrade"]
	if !httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade") {
		upgrade = nil
	}
	http1.RemoveHopHeaders(header)
	delete(header, "Host")
	if trailers {
		header.Set("Te", "trailers")
	}
	if upgrade != nil {
		header["Connection"], header["Upgrade"] = []string{"Upgrade"}, upgrade
	}
	if header["User-Agent"] == nil {
		header.Set("User-Agent", "") // or net/http adds its own
	}
	return header
}

// send carries out the exchange on u and hands u back. It returns false, having answered nothing, if mayRetry is set
// and u failed before any of the request was written to it.
func (x *exchange) send(u *upstream.Conn, header http.Header, mayRetry bool) (answered bool) {
	var promise string
	defer func() { x.gate.origins.Put(u, promise) }()
	ctx, cancel := context.WithCancelCause(x.ctx)
	defer cancel(nil)
	described := x.describe(u.Addr)
	allowed := func(p *policy.Policy) bool {
		action := p.Request(described).Action
		return action == policy.Allow || action == policy.Ask && x.approved
	}
	defer x.gate.track(x.policy, &flow{allowed: allowed, cut: func(cause error) {
		cancel(cause)
		go x.client.abort() // it may be blocked on a client that does not read
	}})()
	if ctx.Err() != nil {
		u.Release()
		x.client.abort()
		return true
	}

	var written atomic.Bool
	x.countRequest()
	body := &outboundBody{from: countedReader{x.body, &x.counter.Sent}}
	response, err := u.RoundTrip(x.outbound(ctx, header, body, &written))
	if err != nil {
		switch why, bad := errors.AsType[*refusal.Error](body.failure()); {
		case bad:
			x.refuse(why)
		case ctx.Err() != nil || body.failure() != nil:
			x.client.abort()
		case mayRetry && !written.Load() && !body.touched.Load():
			return false
		default:
			x.fail(err, written.Load())
		}
		return true
	}
	defer response.Body.Close()
	promise = response.Header.Get("Keep-Alive")
	switch {
	case response.StatusCode == http.StatusSwitchingProtocols:
		x.tunnel(ctx, response, header["Upgrade"])
	case response.StatusCode < http.StatusOK || response.StatusCode > 999:
		x.fail(errors.New("its status code is not valid"), true)
	case x.stream(response, u) != nil:
		x.client.abort()
	}
	return true
}

// outbound builds the request for the origin. written is set before any of it can have left.
func (x *exchange) outbound(ctx context.Context, header http.Header, body *outboundBody, written *atomic.Bool) *http.Request {
	out := &http.Request{
		Method: x.method, URL: x.url(x.conn.scheme), Host: x.authority, Header: header,
		ProtoMajor: 1, ProtoMinor: 1,
	}
	if x.body != nil {
		out.Body, out.ContentLength, out.Trailer = body, x.length, x.trailer
		if x.length < 0 || len(x.trailer) > 0 {
			out.ContentLength, out.TransferEncoding = -1, []string{"chunked"}
		}
		if closer, ok := x.body.(io.Closer); ok {
			body.interrupt = func() {
				if written.Load() { // otherwise another connection may yet need it
					closer.Close()
				}
			}
		}
	}
	return out.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteHeaderField: func(string, []string) { written.Store(true) },
		Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
			if status != http.StatusContinue { // the client gets that when its body is first read
				x.client.inform(status, http.Header(header))
			}
			return nil
		},
	}))
}

// An outboundBody remembers what became of reading a request's body, which net/http's errors do not tell.
type outboundBody struct {
	from      io.Reader
	interrupt func() // ends a blocked read, as net/http expects of Close; may be nil
	touched   atomic.Bool
	closed    atomic.Bool
	err       atomic.Pointer[error]
}

func (b *outboundBody) Read(p []byte) (int, error) {
	b.touched.Store(true)
	n, err := b.from.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && !b.closed.Load() {
		failure := err
		b.err.Store(&failure)
	}
	return n, err
}

func (b *outboundBody) Close() error {
	if b.closed.Store(true); b.interrupt != nil {
		b.interrupt()
	}
	return nil
}

// failure returns the error of the client's side, if there was one.
func (b *outboundBody) failure() error {
	if err := b.err.Load(); err != nil {
		return *err
	}
	return nil
}

// stream passes on a response, each part as soon as it arrives.
func (x *exchange) stream(response *http.Response, u *upstream.Conn) error {
	http1.RemoveHopHeaders(response.Header)
	x.counter.Received.Add(fieldBytes(response.Header))
	sample := x.sample(response)
	defer sample.close()
	if err := x.client.begin(response); err != nil {
		return err
	}
	buffer := socket.GetBuffer()
	defer socket.PutBuffer(buffer)
	data := buffer[framingRoom : socket.BufferSize-2*socket.TLSOverhead] // so that it fits one batch once encrypted
	// Other framings may wait for more, however much has arrived.
	gather := response.TransferEncoding == nil
	for {
		n, err := response.Body.Read(data)
		for gather && err == nil && n < len(data) && u.Arrived() {
			var more int
			more, err = response.Body.Read(data[n:])
			n += more
		}
		if n > 0 {
			x.counter.Received.Add(uint64(n))
			sample.add(data[:n])
			if err := x.client.write(buffer[:], n); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return x.client.end(response.Trailer)
		}
		if err != nil {
			return err
		}
	}
}

// tunnel joins client and origin after a 101 to one of the offered protocols.
func (x *exchange) tunnel(ctx context.Context, response *http.Response, offered []string) {
	origin, ok := response.Body.(io.ReadWriteCloser)
	chosen := strings.TrimSpace(response.Header.Get("Upgrade"))
	if !ok || !httpguts.HeaderValuesContainsToken(offered, chosen) {
		x.fail(errors.New("it switched to a protocol that was not offered"), true)
		return
	}
	client, err := x.client.upgrade(response)
	if err != nil {
		x.client.abort()
		return
	}
	x.conn.splice(ctx, client, origin, x.counter)
}
