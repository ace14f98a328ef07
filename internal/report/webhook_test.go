package report

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"agentwall/events"
	"agentwall/internal/lab/offline"
)

func TestMain(m *testing.M) {
	offline.Enter()
	m.Run()
}

func textOf(t *testing.T, r *http.Request) string {
	var body struct{ Text string }
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil || r.Header.Get("Content-Type") != "application/json" {
		t.Errorf("not a JSON message: %v", err)
	}
	return body.Text
}

// receiver answers with its statuses in turn, then with 200. Status 0 never answers.
type receiver struct {
	t        *testing.T
	statuses []int
	start    time.Time
	times    []time.Duration
	texts    []string
}

func (r *receiver) RoundTrip(req *http.Request) (*http.Response, error) {
	r.times, r.texts = append(r.times, time.Since(r.start)), append(r.texts, textOf(r.t, req))
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("ok"))}
	if len(r.statuses) > 0 {
		resp.StatusCode, r.statuses = r.statuses[0], r.statuses[1:]
	}
	switch resp.StatusCode {
	case 0:
		<-req.Context().Done()
		return nil, req.Context().Err()
	case http.StatusTooManyRequests:
		resp.Header.Set("Retry-After", "30")
	}
	return resp, nil
}

func receive(t *testing.T, statuses ...int) (*receiver, *webhook) {
	r := &receiver{t: t, statuses: statuses, start: time.Now()}
	return r, newWebhook(&url.URL{Scheme: "https", Host: "chat.test", Path: "/SECRET"}, r)
}

func TestWebhookKeepsAgentTextInert(t *testing.T) { synctest.Test(t, webhookKeepsAgentTextInert) }

func webhookKeepsAgentTextInert(t *testing.T) {
	r, sink := receive(t)
	_ = sink.Write(events.Event{Type: events.Allow, Host: "unwanted"})
	_ = sink.Write(events.Event{Type: events.Deny, Comm: "```\n<!channel>", Method: "GET", URL: "https://evil.test/@here<https://evil.test|x>"})
	_ = sink.Write(denial("second.test"))
	if err := sink.Close(); err != nil || len(r.texts) != 1 {
		t.Fatalf("%q, %v", r.texts, err)
	}
	parts := strings.Split(r.texts[0], "```")
	if len(parts) != 3 || strings.ContainsAny(parts[1], "<>@`") || strings.Count(parts[1], "\n") != 3 {
		t.Fatalf("%q", parts)
	}
	for text, want := range map[string]bool{"://": false, "evil.test": false, "unwanted": false, "evil[.]test": true, "second[.]test": true} {
		if strings.Contains(parts[1], text) != want {
			t.Errorf("%q in %q: want %v", text, parts[1], want)
		}
	}
}

func TestWebhookErrorsKeepTheSecret(t *testing.T) {
	for _, bad := range []string{"chat.test/SECRET", "ftp://chat.test/SECRET", "https://chat.test/SECRET%zz", "https:///SECRET"} {
		if _, err := Webhook(bad, nil); err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: %v", bad, err)
		}
	}
	server := httptest.NewServer(nil)
	server.Close()
	sink, err := Webhook(strings.Replace(server.URL, "//", "//user:SECRET@", 1)+"/SECRET?SECRET", nil)
	if err != nil {
		t.Fatal(err)
	}
	_ = sink.Write(denial("a.test"))
	if err := sink.Close(); err == nil || strings.Contains(err.Error(), "SECRET") || !strings.Contains(err.Error(), "1 event did not reach") {
		t.Errorf("%v", err)
	}
}

func TestWebhookRetries(t *testing.T) {
	for _, c := range []struct {
		statuses []int
		seconds  []time.Duration
		arrives  bool
	}{
		{[]int{500, 429, 0}, []time.Duration{1, 2, 32, 46}, true},
		{[]int{503, 503, 503, 503}, []time.Duration{1, 2, 4, 8}, false},
		{[]int{404}, []time.Duration{1}, false},
		{[]int{302}, []time.Duration{1}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, sink := receive(t, c.statuses...)
			_ = sink.Write(denial("a.test"))
			time.Sleep(time.Hour)
			err := sink.Close()
			if !slices.EqualFunc(r.times, c.seconds, func(got, s time.Duration) bool { return got == s*time.Second }) || c.arrives != (err == nil) {
				t.Errorf("%v: tried at %v: %v", c.statuses, r.times, err)
			}
		})
	}
}

func TestWebhookUnderAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, sink := receive(t)
		for i := range 1000 {
			_ = sink.Write(denial(fmt.Sprintf("%d.test", i)))
		}
		_ = sink.Write(events.Event{Type: events.Budget})
		time.Sleep(time.Hour)
		sink.Close()
		all := strings.Join(r.texts, "")
		if strings.Count(all, "blocked") != 180 || strings.Count(all, "820 other events") != 1 || !strings.Contains(all, "budget exhausted") {
			t.Errorf("%s", all)
		}
		for _, text := range r.texts {
			if len(text) > 4000 {
				t.Errorf("a message of %d bytes", len(text))
			}
		}
	})
}

func TestDeadWebhookDelaysOnlyABriefFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, sink := receive(t, make([]int, 100)...)
		for range 100 {
			_ = sink.Write(denial("a.test"))
		}
		if err := sink.Close(); err == nil || !strings.HasPrefix(err.Error(), "100 events") || time.Since(r.start) != flushTime {
			t.Errorf("after %v: %v", time.Since(r.start), err)
		}
	})
}
