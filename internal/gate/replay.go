package gate

import (
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"agentwall/internal/gate/socket"
)

// An origin takes no more of a request that it will hand back than its window, which is commonly 64 KiB to 1 MiB.
const (
	maxReplay  = 4 << 20  // of one body
	maxReplays = 64 << 20 // of all
)

// A replay reads a request's body once, and keeps its start for as long as an origin may hand the request back.
// It also remembers what became of the reading, which the errors of a round trip do not tell.
type replay struct {
	from  io.Reader
	quota *quota
	// The fields of the trailer: those of the client, which reading from may write, and a copy from before.
	arriving, announced http.Header

	mu           sync.Mutex
	keeping      bool // all that has been read is in parts
	parts        [][]byte
	part, offset int // how far the latest reader has come
	charged      int64
	err          error         // of from, after the last part
	filling      chan struct{} // closed when the read in progress ends; nil if there is none
	direct       bool          // a reader has gone past parts, to from itself
}

// newReplay returns nil for no body. All its methods but open accept that.
func newReplay(from io.Reader, trailer http.Header, q *quota) *replay {
	if from == nil {
		return nil
	}
	return &replay{from: from, quota: q, arriving: trailer, announced: trailer.Clone(), keeping: true}
}

// open returns a reader of the body from its start, which adds to sent. The last one must have been closed.
func (b *replay) open(sent *atomic.Uint64) *replayReader {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.part, b.offset = 0, 0
	return &replayReader{replay: b, trailer: b.announced.Clone(), sent: sent, closed: make(chan struct{})}
}

// whole reports whether the body can still be read from its start.
func (b *replay) whole() bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.keeping
}

// forget says that the body will not be opened again.
func (b *replay) forget() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.quota.give(b.charged)
	b.keeping, b.charged = false, 0
	b.parts, b.part = slices.Clone(b.parts[b.part:]), 0
}

// failure returns the error of the client's side, if there was one.
func (b *replay) failure() error {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if errors.Is(b.err, io.EOF) {
		return nil
	}
	return b.err
}

// fill reads the next part. It has a goroutine of its own, so that a reader can give up and lose nothing.
func (b *replay) fill(done chan struct{}) {
	defer close(done)
	buffer := socket.GetBuffer()
	defer socket.PutBuffer(buffer)
	n, err := b.from.Read(buffer[:])
	b.mu.Lock()
	defer b.mu.Unlock()
	b.parts, b.err, b.filling = append(b.parts, append([]byte(nil), buffer[:n]...)), err, nil
	const overhead = 32 // so that a body in tiny parts is bounded too
	if cost := int64(n + overhead); b.keeping && b.charged+cost <= maxReplay && b.quota.take(cost) {
		b.charged += cost
	} else {
		b.quota.give(b.charged)
		b.keeping, b.charged = false, 0
	}
}

type replayReader struct {
	*replay
	trailer http.Header // gets its values when the body ends
	sent    *atomic.Uint64
	closed  chan struct{}
	closing atomic.Bool
}

func (r *replayReader) Read(p []byte) (int, error) {
	n, err := r.read(p)
	r.sent.Add(uint64(n))
	if errors.Is(err, io.EOF) {
		maps.Copy(r.trailer, r.arriving)
	}
	return n, err
}

func (r *replayReader) read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.part == len(r.parts) && r.err == nil && !r.closing.Load() {
		if r.filling == nil && !r.keeping {
			return r.readDirect(p)
		}
		if r.filling == nil {
			r.filling = make(chan struct{})
			go r.fill(r.filling)
		}
		filling := r.filling
		r.mu.Unlock()
		select {
		case <-filling:
		case <-r.closed:
		}
		r.mu.Lock()
	}
	if r.closing.Load() {
		return 0, net.ErrClosed
	}
	var n int
	if r.part < len(r.parts) {
		n = copy(p, r.parts[r.part][r.offset:])
		if r.offset += n; r.offset == len(r.parts[r.part]) {
			r.part, r.offset = r.part+1, 0
		}
	}
	if r.part < len(r.parts) {
		return n, nil
	}
	return n, r.err
}

// readDirect is called with r.mu held, once nothing is kept any more.
func (r *replayReader) readDirect(p []byte) (int, error) {
	r.parts, r.part, r.direct = nil, 0, true
	r.mu.Unlock()
	n, err := r.from.Read(p)
	r.mu.Lock()
	if !r.closing.Load() {
		r.err = err
	}
	return n, err
}

// Close ends a Read that is blocked, if the client's side allows that.
func (r *replayReader) Close() error {
	if r.closing.Swap(true) {
		return nil
	}
	close(r.closed)
	r.mu.Lock()
	direct := r.direct
	r.mu.Unlock()
	if closer, ok := r.from.(io.Closer); ok && direct {
		return closer.Close()
	}
	return nil
}
