package gate

import (
	"bufio"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/textproto"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"agentwall/internal/gate/upstream"
)

const anything = "allow ORIGIN max=1000000"

// dripping answers with one line at once, and stays open until the request is cancelled.
func dripping(ended chan<- struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, hr *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: one\n")
		w.(http.Flusher).Flush()
		<-hr.Context().Done()
		ended <- struct{}{}
	}
}

func wantLine(t *testing.T, in *bufio.Reader, want string) {
	t.Helper()
	if got, err := in.ReadString('\n'); got != want {
		t.Fatalf("read %q (%v), want %q", got, err, want)
	}
}

func TestEventsArriveAtOnceAndLeavingCancels(t *testing.T) {
	ended := make(chan struct{}, 1)
	everyProtocol(t, options{rules: anything, handler: dripping(ended)}, func(t *testing.T, r *rig, client *http.Client) {
		response := must(client.Get(r.url("/")))
		wantLine(t, bufio.NewReader(response.Body), "data: one\n")
		response.Body.Close()
		next(t, ended)
	})
}

func TestSilenceOutlastsTheTimeLimits(t *testing.T) {
	const limit = halfCloseGrace + time.Second
	silent, limitPassed := make(chan struct{}, 10), make(chan struct{})
	handler := func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		silent <- struct{}{}
		<-limitPassed
		fmt.Fprint(w, "data: late\n")
	}
	r := newRig(t, options{tls: true, rules: "ask https://app.test:PORT", handler: handler, headTimeout: limit})
	replies := make(chan reply, 2)
	for _, client := range []*http.Client{r.client(false), r.client(true)} {
		go func() {
			// A busy machine can hold a client's handshake up past the limit. The silence begins after the head.
			response, err := client.Get(r.url("/"))
			for tries := 1; err != nil && tries < 5; tries++ {
				response, err = client.Get(r.url("/"))
			}
			replies <- readReply(response, err)
		}()
	}
	next(t, silent)
	next(t, silent)

	// These come after the streams fell silent, so when the gate has given up on them, the streams are past the limit too.
	var slow []net.Conn
	for _, start := range []string{"", "GET / HTTP/1.1\r\nHost:", "\x16\x03\x01", "PRI * HTTP/2.0\r\n"} {
		slow = append(slow, r.dial())
		fmt.Fprint(slow[len(slow)-1], start)
	}
	for i, c := range slow {
		if _, err := io.ReadAll(c); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("slow client %d was not closed", i)
		}
	}
	close(limitPassed)
	for _, got := range []reply{next(t, replies), next(t, replies)} {
		if got.body != "data: late\n" || got.err != nil {
			t.Errorf("%s: %q (%v)", got.Proto, got.body, got.err)
		}
	}
}

func TestRecheckCutsAStream(t *testing.T) {
	ended := make(chan struct{}, 1)
	everyProtocol(t, options{rules: anything, handler: dripping(ended)}, func(t *testing.T, r *rig, client *http.Client) {
		response := must(client.Post(r.url("/"), "", nil))
		defer response.Body.Close()
		if cut := r.gate.Recheck(); cut != 0 {
			t.Fatalf("cut %d with no change", cut)
		}
		r.setRules("ask " + r.url(""))
		if cut := r.gate.Recheck(); cut != 1 {
			t.Fatalf("cut %d", cut)
		}
		if _, err := io.ReadAll(response.Body); err == nil {
			t.Error("the cut stream looks whole")
		}
		next(t, ended)
	})
}

func TestBothWaysAtOnceWithTrailers(t *testing.T) {
	echo := func(w http.ResponseWriter, hr *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		w.Header().Set("Trailer", "Grpc-Status")
		_ = control.Flush()
		for lines := bufio.NewScanner(hr.Body); lines.Scan(); {
			fmt.Fprintln(w, lines.Text())
			_ = control.Flush()
		}
		w.Header().Set("Grpc-Status", "0")
		w.Header().Set(http.TrailerPrefix+"Echo", hr.Trailer.Get("Sum")+hr.Header.Get("Te"))
	}
	everyProtocol(t, options{rules: anything, handler: echo}, func(t *testing.T, r *rig, client *http.Client) {
		body, feed := io.Pipe()
		request := must(http.NewRequest("POST", r.url("/"), body))
		request.Header.Set("Te", "trailers")
		request.Trailer = http.Header{"Sum": {"7"}}
		response := must(client.Do(request))
		defer response.Body.Close()
		in := bufio.NewReader(response.Body)
		for _, line := range []string{"one\n", "two\n"} {
			fmt.Fprint(feed, line)
			wantLine(t, in, line)
		}
		feed.Close()
		wantLine(t, in, "")
		if got := fmt.Sprint(response.Trailer); got != "map[Echo:[7trailers] Grpc-Status:[0]]" {
			t.Errorf("trailer %s", got)
		}
	})
}

func TestResponseArrivesUnchanged(t *testing.T) {
	handler := func(w http.ResponseWriter, hr *http.Request) {
		w.Header().Set("Link", "</a.css>")
		w.WriteHeader(http.StatusEarlyHints)
		clear(w.Header())
		w.Header()["Content-Type"], w.Header()["Date"] = nil, nil
		w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
		if hr.URL.Path == "/cached" {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		w.Header().Set("Content-Length", "6")
		fmt.Fprint(w, "<html>")
	}
	everyProtocol(t, options{rules: anything, handler: handler}, func(t *testing.T, r *rig, client *http.Client) {
		var hints atomic.Int64
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(int, textproto.MIMEHeader) error {
			hints.Add(1)
			return nil
		}})
		for _, c := range [][3]string{
			{"HEAD", "/", "200 map[Content-Length:[6] Set-Cookie:[a=1 b=2]] "},
			{"GET", "/cached", "304 map[Set-Cookie:[a=1 b=2]] "},
			{"GET", "/", "200 map[Content-Length:[6] Set-Cookie:[a=1 b=2]] <html>"},
		} {
			reply := readReply(client.Do(must(http.NewRequestWithContext(ctx, c[0], r.url(c[1]), nil))))
			if got := fmt.Sprint(reply.StatusCode, reply.Header, " ", reply.body); got != c[2] || reply.err != nil {
				t.Errorf("%s %s: %s (%v)", c[0], c[1], got, reply.err)
			}
		}
		if hints.Load() != 3 {
			t.Errorf("%d early hints", hints.Load())
		}
	})
}

// A request may come before the last one's connection is handed back, or after it is retired, so one reuse must do.
func TestOriginConnectionIsUsedAgain(t *testing.T) {
	for _, method := range []string{"GET", "HEAD"} {
		everyProtocol(t, options{rules: anything}, func(t *testing.T, r *rig, client *http.Client) {
			for sent := int64(0); r.accepts.Load() == sent; sent++ {
				if sent == 100 {
					t.Fatalf("each %s took a new connection", method)
				}
				r.want(r.do(client, method, "/", ""), 200, "")
			}
		})
	}
}

func TestOldClient(t *testing.T) {
	r := newRig(t, options{rules: "allow http://127.0.0.1:PORT", handler: func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		fmt.Fprint(w, "ok")
	}})
	if got := r.send("GET / HTTP/1.0\r\n\r\n"); got.body != "ok" || got.err != nil || got.TransferEncoding != nil {
		t.Errorf("got %q %v (%v)", got.body, got.TransferEncoding, got.err)
	}
}

func TestExpectContinue(t *testing.T) {
	everyProtocol(t, options{rules: "allow POST ORIGIN/free\nask POST ORIGIN/held"}, func(t *testing.T, r *rig, client *http.Client) {
		post := func(path string) reply {
			request := must(http.NewRequest("POST", r.url(path), strings.NewReader("body")))
			request.Header.Set("Expect", "100-continue")
			return readReply(client.Do(request))
		}
		r.want(post("/denied"), 403, "path")
		r.want(post("/free"), 200, "")
		held := make(chan reply)
		go func() { held <- post("/held") }()
		r.approve()
		r.want(next(t, held), 200, "")
		if got := r.wantReceived(2); got[0].body != "body" || got[1].body != "body" {
			t.Errorf("the origin got %+v", got)
		}
	})
}

func TestLargeBodiesAreNotKept(t *testing.T) {
	const size = 48 << 20
	noise := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	digest := func(r io.Reader) string {
		sum := sha256.New()
		_, _ = io.CopyN(sum, r, size-1)
		var stats runtime.MemStats
		runtime.GC()
		if runtime.ReadMemStats(&stats); stats.HeapAlloc > size/2 {
			t.Errorf("the heap holds %d bytes", stats.HeapAlloc)
		}
		_, _ = io.Copy(sum, r)
		return fmt.Sprintf("%x", sum.Sum(nil))
	}
	want := digest(noise())
	handler := func(w http.ResponseWriter, hr *http.Request) {
		w.Header().Set("Digest", digest(hr.Body))
		_, _ = io.Copy(w, noise())
	}
	everyProtocol(t, options{rules: anything, handler: handler}, func(t *testing.T, r *rig, client *http.Client) {
		response := must(client.Post(r.url("/"), "", noise()))
		defer response.Body.Close()
		if response.Header.Get("Digest") != want || digest(response.Body) != want {
			t.Error("a body was changed")
		}
	})
}

func TestWebSocket(t *testing.T) {
	handler := func(w http.ResponseWriter, hr *http.Request) {
		c, buffered, _ := http.NewResponseController(w).Hijack()
		defer c.Close()
		fmt.Fprintf(c, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\nhello\n", hr.URL.Path[1:])
		_, _ = io.Copy(c, buffered.Reader)
		fmt.Fprint(c, "bye\n")
	}
	r := newRig(t, options{tls: true, rules: "ask https://app.test:PORT", handler: handler})
	open := func(chosen string) (*tls.Conn, *bufio.Reader, int) {
		c := tls.Client(r.dial(), &tls.Config{ServerName: "app.test", RootCAs: r.roots})
		fmt.Fprint(c, r.expand("GET /"+chosen+" HTTP/1.1\r\n"+host+"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\nearly\n"))
		if q := r.approve(); q.Upgrade != "websocket" {
			t.Errorf("the session is not shown as one: %+v", q)
		}
		in := bufio.NewReader(c)
		return c, in, must(http.ReadResponse(in, nil)).StatusCode
	}
	c, in, status := open("websocket")
	if status != 101 {
		t.Fatalf("status %d", status)
	}
	wantLine(t, in, "hello\n")
	wantLine(t, in, "early\n")
	fmt.Fprint(c, "late\n")
	wantLine(t, in, "late\n")
	_ = c.CloseWrite()
	wantLine(t, in, "bye\n")

	if _, _, status := open("h2c"); status != 502 {
		t.Errorf("a switch that was not offered gave %d", status)
	}

	_, in, _ = open("websocket")
	r.setRules("")
	if cut := r.gate.Recheck(); cut == 0 {
		t.Error("the session was not cut")
	}
	if _, err := io.ReadAll(in); err == nil {
		t.Error("the cut session looks whole")
	}
}

func TestNoRequestIsSentTwice(t *testing.T) {
	handler := func(_ http.ResponseWriter, hr *http.Request) {
		if hr.URL.Path == "/die" {
			panic(http.ErrAbortHandler)
		}
	}
	everyProtocol(t, options{rules: anything, handler: handler}, func(t *testing.T, r *rig, client *http.Client) {
		r.want(r.do(client, "GET", "/warm", ""), 200, "")
		got := r.do(client, "GET", "/die", "")
		r.want(got, 502, "")
		if got.Header.Get(errorHeader) != "origin_failed" {
			t.Error(got.body)
		}
		r.wantReceived(2)
	})
}

func TestStaleConnectionCostsNothing(t *testing.T) {
	hangUp, closed := make(chan struct{}), make(chan struct{})
	r := newRig(t, options{rules: "allow http://app.test:PORT", raw: func(c net.Conn) {
		_, _ = http.ReadRequest(bufio.NewReader(c))
		fmt.Fprint(c, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
		<-hangUp
		c.Close()
		closed <- struct{}{}
	}})
	client := r.client(false)
	for range 200 {
		r.want(r.do(client, "POST", "/", ""), 200, "")
		hangUp <- struct{}{}
		next(t, closed)
	}
}

func TestTruncatedResponseIsNotWhole(t *testing.T) {
	handler := func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "half")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
	everyProtocol(t, options{rules: anything, handler: handler}, func(t *testing.T, r *rig, client *http.Client) {
		if got := r.do(client, "POST", "/", "x"); got.err == nil && got.StatusCode == 200 {
			t.Errorf("got %q as if whole", got.body)
		}
	})
}

func TestOriginFailures(t *testing.T) {
	r := newRig(t, options{tls: true, rules: "ask https://app.test:PORT", noRoots: true})
	got := r.do(r.client(true), "GET", "/", "")
	r.want(got, 502, "")
	if got.Header.Get(errorHeader) != "origin_certificate" || !strings.Contains(got.body, "certificate") {
		t.Error(got.body)
	}
	r.wantReceived(0)

	dead := []netip.Addr{netip.MustParseAddr("127.0.0.2"), netip.IPv6Loopback()}
	r = newRig(t, options{rules: "allow http://app.test:PORT", route: dead})
	r.want(r.do(r.client(false), "GET", "/", ""), 200, "")
	if _, _, err := upstream.Direct(context.Background(), upstream.Destination{Port: r.port, Addrs: dead}); err == nil {
		t.Error("the control reached a dead address")
	}
}

func TestDeniedAddressIsPassedOver(t *testing.T) {
	r := newRig(t, options{rules: "allow http://app.test:PORT\ndeny 127.0.0.2", route: []netip.Addr{netip.MustParseAddr("127.0.0.2")}})
	denied := must(net.Listen("tcp", r.expand("127.0.0.2:PORT")))
	defer denied.Close()
	r.want(r.do(r.client(false), "GET", "/", ""), 200, "") // the denied listener would never answer
}

func TestConcurrentStreamsShareAConnection(t *testing.T) {
	r := newRig(t, options{tls: true, rules: "ask https://app.test:PORT"})
	client := r.client(true)
	var replies []<-chan reply
	for range 50 {
		replies = append(replies, r.start(client, "GET", "/", ""))
	}
	for _, reply := range replies {
		r.want(next(t, reply), 200, "")
	}
	if n := r.accepts.Load(); n != 1 {
		t.Errorf("%d connections", n)
	}
}
