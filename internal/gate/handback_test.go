package gate

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"agentwall/events"
	"agentwall/internal/gate/refusal"
)

// A fickleOrigin speaks HTTP/2 with no TLS. It meets the first bytes of the first bodies with balk, and otherwise
// answers with the length of the body. Over HTTP/1 it does only the last.
type fickleOrigin struct {
	balk      func(f *http2.Framer, stream uint32) (hangUp bool)
	balks     atomic.Int64 // how many more
	processed atomic.Int64
}

func (o *fickleOrigin) serve(c net.Conn) {
	start := make([]byte, len(http2.ClientPreface))
	if _, err := io.ReadFull(c, start); err != nil {
		return
	}
	if string(start) != http2.ClientPreface {
		request := must(http.ReadRequest(bufio.NewReader(io.MultiReader(bytes.NewReader(start), c))))
		o.processed.Add(1)
		fmt.Fprint(c, "HTTP/1.1 200 OK\r\n\r\nHTTP/1.1 ", must(io.Copy(io.Discard, request.Body)))
		return
	}
	f := http2.NewFramer(c, c)
	_ = f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
	_ = f.WriteWindowUpdate(0, 1<<30)
	sizes, balked := map[uint32]int{}, map[uint32]bool{}
	for frame, err := f.ReadFrame(); err == nil; frame, err = f.ReadFrame() {
		data, ok := frame.(*http2.DataFrame)
		if !ok || balked[data.StreamID] {
			continue
		}
		if o.balks.Add(-1) >= 0 {
			if balked[data.StreamID] = true; o.balk(f, data.StreamID) {
				return
			}
			continue
		}
		if sizes[data.StreamID] += len(data.Data()); data.StreamEnded() {
			o.processed.Add(1)
			var block bytes.Buffer
			_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: ":status", Value: "200"})
			_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: data.StreamID, BlockFragment: block.Bytes(), EndHeaders: true})
			_ = f.WriteData(data.StreamID, true, fmt.Append(nil, "HTTP/2 ", sizes[data.StreamID]))
		}
	}
}

func resetWith(code http2.ErrCode) func(*http2.Framer, uint32) bool {
	return func(f *http2.Framer, stream uint32) bool { return f.WriteRSTStream(stream, code) != nil }
}

func goAway(last uint32, code http2.ErrCode) func(*http2.Framer, uint32) bool {
	return func(f *http2.Framer, _ uint32) bool { return f.WriteGoAway(last, code, nil) == nil }
}

func TestOnlyWhatIsHandedBackIsSentAgain(t *testing.T) {
	body := strings.Repeat("x", 300_000)
	for name, c := range map[string]struct {
		balk  func(*http2.Framer, uint32) bool
		want  string // the answer, or the gate's error
		conns int64
	}{
		"refused":              {resetWith(http2.ErrCodeRefusedStream), "HTTP/2 300000", 3},
		"going away":           {goAway(0, http2.ErrCodeNo), "HTTP/2 300000", 3},
		"going away in anger":  {goAway(0, http2.ErrCodeEnhanceYourCalm), "HTTP/2 300000", 3},
		"HTTP/1.1 for it":      {resetWith(http2.ErrCodeHTTP11Required), "HTTP/1.1 300000", 2},
		"HTTP/1.1 for all":     {goAway(0, http2.ErrCodeHTTP11Required), "HTTP/1.1 300000", 2},
		"reset":                {resetWith(http2.ErrCodeInternal), originFailed, 1},
		"gone after taking it": {goAway(1, http2.ErrCodeNo), originFailed, 1},
	} {
		t.Run(name, func(t *testing.T) {
			origin := &fickleOrigin{balk: c.balk}
			origin.balks.Store(2)
			r := newRig(t, options{rules: "ask http://app.test:PORT", raw: origin.serve, budget: 1})
			client := r.client(true)
			done := r.start(client, "POST", "/", body)
			r.approve()
			got := next(t, done)
			if answer := cmp.Or(got.Header.Get(errorHeader), got.body); answer != c.want || r.accepts.Load() != c.conns {
				t.Fatalf("got %q (%v) over %d connections, want %q over %d", got.body, got.err, r.accepts.Load(), c.want, c.conns)
			}
			if origin.processed.Load() > 1 || len(r.reported(events.Approved)) != 1 {
				t.Errorf("processed %d times, with %v", origin.processed.Load(), r.reported(events.Approved))
			}
			// Neither the approval nor the budget has anything left for another.
			done = r.start(client, "POST", "/", body)
			r.approve()
			r.want(next(t, done), 403, string(refusal.ReasonBudget))
		})
	}
}

// The client is in the middle of its body, and waits, when the origin hands the request back.
func TestStreamedBodyIsSentAgainWhole(t *testing.T) {
	origin := &fickleOrigin{balk: resetWith(http2.ErrCodeRefusedStream)}
	origin.balks.Store(1)
	r := newRig(t, options{rules: "allow http://app.test:PORT", raw: origin.serve})
	body, feed := io.Pipe()
	go func() {
		fmt.Fprint(feed, "one")
		for end := time.Now().Add(patience); origin.balks.Load() >= 0 && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
		}
		fmt.Fprint(feed, strings.Repeat("x", 2*maxReplay))
		feed.Close()
	}()
	if got := readReply(r.client(true).Post(r.url("/"), "", body)); got.body != fmt.Sprint("HTTP/2 ", 3+2*maxReplay) {
		t.Errorf("got %q (%v)", got.body, got.err)
	}
	if r.gate.Close(); r.gate.replayed.used.Load() != 0 {
		t.Errorf("%d bytes are still charged", r.gate.replayed.used.Load())
	}
}

func TestBodyThatWasNotKeptIsNotSentInPart(t *testing.T) {
	origin := &fickleOrigin{balk: resetWith(http2.ErrCodeRefusedStream)}
	origin.balks.Store(1)
	r := newRig(t, options{rules: "allow http://app.test:PORT", raw: origin.serve})
	r.gate.replayed.take(maxReplays)
	got := r.do(r.client(true), "POST", "/", "body")
	if r.want(got, 502, ""); !strings.Contains(got.body, "had no effect") || origin.processed.Load() != 0 {
		t.Errorf("processed %d times: %s", origin.processed.Load(), got.body)
	}
}

func TestLowStreamLimitHoldsNothingUp(t *testing.T) {
	const requests = 90
	var arrived sync.WaitGroup
	arrived.Add(requests)
	r := newRig(t, options{tls: true, streams: 10, rules: "allow POST https://app.test:PORT", handler: func(http.ResponseWriter, *http.Request) {
		arrived.Done()
		arrived.Wait()
	}})
	client := r.client(true)
	var replies []<-chan reply
	for range requests {
		replies = append(replies, r.start(client, "POST", "/", "x"))
	}
	for _, reply := range replies {
		r.want(next(t, reply), 200, "")
	}
	r.wantReceived(requests)
}
