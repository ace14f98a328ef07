package upstream

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	sweepEvery = time.Second
	answerLife = time.Second // connections that are made together share a look-up
)

// A Route is where one request may be sent.
type Route interface {
	// Addrs returns the permitted addresses that the client knows of, the one that it chose first.
	Addrs() []netip.Addr
	// LookUp resolves the name again. It returns nothing if that fails.
	LookUp(context.Context) []netip.Addr
	// Permits reports whether the request may go to an address from an earlier or a later look-up.
	Permits(netip.Addr) bool
}

// A Link holds the origin connections of one client connection. It is safe for concurrent use.
type Link struct {
	origins      *Origins
	multiplexed  bool // the client speaks HTTP/2, so the origin may
	requireHTTP1 originSet
	dialled      originSet

	mu      sync.Mutex
	conns   []*Conn
	dialing map[Origin]*dial
	sweeper *time.Timer // set while there are connections
	closed  bool

	lookingUp sync.Mutex
	answer    answer // the latest
}

// A dial may yield a connection with room for many requests, so others wait for it.
type dial struct {
	done chan struct{}
	err  error
}

type answer struct {
	origin Origin
	addrs  []netip.Addr
	at     time.Time
}

// NewLink returns the link of a client, which speaks HTTP/2 if multiplexed is set.
func (s *Origins) NewLink(multiplexed bool) *Link {
	return &Link{origins: s, multiplexed: multiplexed}
}

// Get returns a connection with room for one request. The caller hands it back with Put.
func (l *Link) Get(ctx context.Context, o Origin, route Route) (*Conn, error) {
	for {
		http2 := l.multiplexed && !l.requireHTTP1.has(o)
		l.mu.Lock()
		if c := l.reserve(o, route, http2); c != nil {
			l.mu.Unlock()
			return c, nil
		}
		if !http2 || l.origins.LacksHTTP2(o) {
			l.mu.Unlock()
			return l.open(ctx, o, route, http2)
		}
		d := l.dialing[o]
		if d == nil {
			d = &dial{done: make(chan struct{})}
			if l.dialing == nil {
				l.dialing = make(map[Origin]*dial)
			}
			l.dialing[o] = d
			l.mu.Unlock()
			return l.openForAll(ctx, o, route, d)
		}
		l.mu.Unlock()
		select {
		case <-d.done:
			if d.err != nil {
				return nil, d.err
			}
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// reserve takes the newest connection that is fit for a request. The caller holds l.mu.
func (l *Link) reserve(o Origin, route Route, http2 bool) *Conn {
	for _, c := range slices.Backward(l.conns) {
		if c.origin == o && (http2 || c.http1 != nil) && route.Permits(c.Addr) && c.reserve() {
			c.users++
			return c
		}
	}
	return nil
}

// openForAll opens a connection, and lets in those who wait for d once the origin has said how many streams it takes.
func (l *Link) openForAll(ctx context.Context, o Origin, route Route, d *dial) (*Conn, error) {
	end := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.dialing, o)
		close(d.done)
	}
	c, err := l.open(ctx, o, route, true)
	if err != nil && ctx.Err() == nil {
		d.err = err
	}
	if err != nil || c.http2 == nil {
		end()
		return c, err
	}
	go func() {
		<-c.http2.settled
		end()
	}()
	return c, nil
}

// open makes a connection for one request. The first goes where the client chose. A client with no gate would look the
// name up for each later one, and so does the link, which also does when no known address answers.
func (l *Link) open(ctx context.Context, o Origin, route Route, http2 bool) (*Conn, error) {
	began, addrs := time.Now(), route.Addrs()
	if l.dialled.has(o) {
		if fresh := l.lookUp(ctx, o, route, began.Add(-answerLife)); len(fresh) > 0 {
			addrs = fresh
		}
	}
	l.dialled.add(o)
	c, err := l.origins.connect(ctx, o, addrs, http2)
	if err != nil && ctx.Err() == nil {
		if untried := without(l.lookUp(ctx, o, route, began), addrs...); len(untried) > 0 {
			c, err = l.origins.connect(ctx, o, untried, http2)
		}
	}
	if err != nil {
		return nil, err
	}
	return c, l.adopt(c)
}

// lookUp returns the permitted addresses of an answer that is no older than since. The client's choice stays first.
func (l *Link) lookUp(ctx context.Context, o Origin, route Route, since time.Time) []netip.Addr {
	l.lookingUp.Lock()
	defer l.lookingUp.Unlock()
	if l.answer.origin != o || l.answer.at.Before(since) {
		l.answer = answer{o, route.LookUp(ctx), time.Now()}
	}
	addrs := slices.DeleteFunc(slices.Clone(l.answer.addrs), func(a netip.Addr) bool { return !route.Permits(a) })
	if i := slices.Index(addrs, route.Addrs()[0]); i > 0 {
		addrs[0], addrs[i] = addrs[i], addrs[0]
	}
	return addrs
}

// adopt makes a new connection the link's, with its first user.
func (l *Link) adopt(c *Conn) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.link = l
	if l.closed {
		err = net.ErrClosed
	} else if c.http2 != nil && c.http2.Reserve() != nil {
		err = fmt.Errorf("%w on a new connection", ErrUnprocessed)
	}
	if err != nil {
		c.close()
		return err
	}
	c.users = 1
	l.conns = append(l.conns, c)
	if l.sweeper == nil {
		l.sweeper = time.AfterFunc(sweepEvery, l.sweep)
	}
	return nil
}

// Put hands back a connection whose response has been closed.
func (l *Link) Put(c *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.users--; c.users == 0 && (c.retired.Load() || c.http1 != nil && !c.http1.kept) {
		c.close()
		l.conns = slices.DeleteFunc(l.conns, func(other *Conn) bool { return other == c })
	}
}

// sweep closes the idle connections that are of no more use, and the busy ones on which nothing can arrive.
func (l *Link) sweep() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns = slices.DeleteFunc(l.conns, func(c *Conn) bool {
		dead := c.users == 0 && c.spent() || c.users > 0 && c.path.Lost()
		if dead {
			c.close()
		}
		return dead
	})
	if len(l.conns) == 0 {
		l.sweeper = nil
	} else {
		l.sweeper.Reset(sweepEvery)
	}
}

// Close closes every connection.
func (l *Link) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.conns {
		c.close()
	}
	l.conns, l.closed = nil, true
}
