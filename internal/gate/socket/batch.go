package socket

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// crypto/tls makes a system call for each record, which in a download costs more than the cipher. The two connections
// here lie under it and move several records at a time. They hold a buffer only while data is in it.

// The sizes of a TLS record.
const (
	tlsRecord   = 16 << 10
	TLSOverhead = 512 // a record's, with room to spare
)

// A ReadAheadConn reads more than it is asked for while the peer is sending in bulk.
type ReadAheadConn struct {
	net.Conn
	bulk   bool // the last read of the socket was a large one
	buffer []byte
	rest   []byte       // of buffer
	held   atomic.Int64 // len(rest), for other goroutines
}

func (c *ReadAheadConn) Read(p []byte) (int, error) {
	if c.buffer == nil {
		if !c.bulk {
			n, err := c.Conn.Read(p)
			c.bulk = n >= tlsRecord/2
			return n, err
		}
		buffer := GetSized(bulkSize)
		n, err := c.Conn.Read(buffer)
		if c.bulk = n >= tlsRecord/2; n == 0 {
			PutSized(buffer)
			return 0, err
		}
		c.buffer, c.rest = buffer, buffer[:n]
	}
	n := copy(p, c.rest)
	c.rest = c.rest[n:]
	c.held.Store(int64(len(c.rest)))
	if len(c.rest) == 0 {
		PutSized(c.buffer)
		c.buffer, c.rest = nil, nil
	}
	return n, nil
}

// Held returns the number of bytes that have been read ahead. A nil connection has none.
func (c *ReadAheadConn) Held() int {
	if c == nil {
		return 0
	}
	return int(c.held.Load())
}

// HasRecord reports whether the next TLS record can be read without waiting.
func (c *ReadAheadConn) HasRecord() bool { return c.Held() >= tlsRecord+TLSOverhead }

// A BatchConn gathers what is written to it while a call of Gather is in progress.
type BatchConn struct {
	net.Conn

	mu      sync.Mutex
	holders int
	size    int // of the latest call of Gather
	buffer  []byte
	used    int
	timer   *time.Timer
	err     error
}

// maxHold bounds the wait of gathered bytes. A holder may be waiting for flow-control credit that only they can earn.
const maxHold = time.Millisecond

// Gather writes p to w, which leads to c through TLS, and gathers the records that result. c may be nil.
func (c *BatchConn) Gather(w io.Writer, p []byte) error {
	if c == nil || len(p) < tlsRecord {
		_, err := w.Write(p)
		return err
	}
	c.mu.Lock()
	c.holders, c.size = c.holders+1, len(p)
	c.mu.Unlock()
	_, err := w.Write(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holders--
	return errors.Join(err, c.flush())
}

func (c *BatchConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.holders == 0 || len(p) > len(c.buffer)-c.used {
		_ = c.flush()
	}
	switch {
	case c.err != nil:
		return 0, c.err
	case c.holders == 0 || len(p) > BufferSize:
		return c.Conn.Write(p)
	case c.buffer == nil:
		c.buffer = GetSized(int64(c.size))
		if c.timer == nil {
			c.timer = time.AfterFunc(maxHold, c.flushLate)
		}
		c.timer.Reset(maxHold)
	}
	c.used += copy(c.buffer[c.used:], p)
	return len(p), nil
}

func (c *BatchConn) flushLate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.flush() // the next write returns it
}

// flush is called with c.mu held. Its error is final.
func (c *BatchConn) flush() error {
	if c.buffer != nil {
		c.timer.Stop()
		_, c.err = c.Conn.Write(c.buffer[:c.used])
		PutSized(c.buffer)
		c.buffer, c.used = nil, 0
	}
	return c.err
}
