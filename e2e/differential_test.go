package e2e

import (
	"bufio"
	"cmp"
	_ "embed"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"agentwall/events"
	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

// A client of the differential test keeps its connections from round to round, but for curl, which cannot. For each
// line "ROUND COUNT BODY [fresh]" it GETs BASE/ROUND/get/N and POSTs BODY to BASE/ROUND/post/N, for N from 1 to COUNT
// and WIDTH at a time. It prints each answer, and then "done ROUND". With "fresh" it first drops its connections.
const curlRounds = `while read -r round count body fresh; do
	curl -sS --no-progress-meter --parallel --parallel-max $3 $1 "$2/$round/get/[1-$count]" --next $1 -d $body "$2/$round/post/[1-$count]"
	echo "done $round"
done`

//go:embed testdata/differential.js
var nodeRounds string

// probeRounds http1|http2 BASE WIDTH is the Go client.
var probeRounds = newProbe("rounds", func(args []string) error {
	var protocols http.Protocols
	protocols.SetHTTP1(args[0] == "http1")
	protocols.SetHTTP2(args[0] == "http2")
	width, err := strconv.Atoi(args[2])
	if err != nil {
		return err
	}
	client := &http.Client{Transport: &http.Transport{Protocols: &protocols, MaxIdleConnsPerHost: width}}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var round, body, fresh string
		var count int64
		if _, _ = fmt.Sscan(lines.Text(), &round, &count, &body, &fresh); fresh != "" {
			client.CloseIdleConnections()
		}
		var next atomic.Int64
		var workers sync.WaitGroup
		for range width {
			workers.Go(func() {
				for i := next.Add(1) - 1; i < 2*count; i = next.Add(1) - 1 {
					method, sent := []string{"GET", "POST"}[i%2], []string{"", body}[i%2]
					url := fmt.Sprintf("%s/%s/%s/%d", args[1], round, strings.ToLower(method), i/2+1)
					answer, err := fetchAnswer(client, method, url, sent)
					if err != nil {
						answer = fmt.Sprintln("failed", err)
					}
					fmt.Print(answer)
				}
			})
		}
		workers.Wait()
		fmt.Println("done", round)
	}
	return nil
})

func fetchAnswer(client *http.Client, method, url, body string) (string, error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header["Idempotency-Key"] = nil // net/http then sends again what meets the end of a kept connection
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return string(answer), err
}

func differentialClients(l *labtest.Lab) map[string]lab.Cmd {
	l.Need("node")
	script := l.WriteFile(l.Dir+"/rounds.js", nodeRounds, 0o644)
	node := func(args ...string) lab.Cmd {
		return lab.Command(append([]string{"node", script}, args...)...).With("NODE_EXTRA_CA_CERTS=" + lab.CAFile)
	}
	return map[string]lab.Cmd{
		"curl0": lab.Shell(curlRounds, "--http1.1", "http://api.test/curl0", "8"),
		"curl1": lab.Shell(curlRounds, "--http1.1", "https://api.test/curl1", "8"),
		"curl2": lab.Shell(curlRounds, "--http2", "https://api.test/curl2", "90"),
		"go1":   probeRounds("http1", "https://api.test/go1", "8"),
		"go2":   probeRounds("http2", "https://api.test/go2", "90"),
		"node1": node("http1", "https://api.test/node1", "8"),
		"node2": node("http2", "https://api.test/node2", "90"),
	}
}

// differentialRounds are what happens to the origin and to the machine while the clients work.
var differentialRounds = []string{"goaway", "reloads", "streams", "keepalives", "moved", "readdressed"}

// runRounds has every client work through every round. It returns the lines that they printed, and nginx's log.
func runRounds(t *testing.T, a arm, count int, body string) (printed, served []string) {
	l := newLab(t)
	first, second, behind := lab.Nth(lab.SpareV4, 1), lab.Nth(lab.SpareV4, 2), lab.Nth(lab.SpareV4, 3)
	backend := l.Internet.Server(behind.String())
	backend.HandleFunc(func(w http.ResponseWriter, r *http.Request) {
		got, _ := io.ReadAll(r.Body)
		fmt.Fprintln(w, r.Method, r.RequestURI, r.Header.Get("Protocol"), len(got), string(got) == body)
	})
	l.Must(backend.HTTP(80))
	site := fmt.Sprintf(`location / { return 200 "$request_method $request_uri $server_protocol\n"; }
		location ~ /post/ { proxy_pass http://%s; proxy_set_header Protocol $server_protocol; }`, behind)
	origin := startNginx(l, "api.test", first, site+"keepalive_requests 100;")

	var clients []*labtest.Process
	for _, c := range differentialClients(l) {
		c.Interactive = true
		clients = append(clients, l.Start(a.wall(c, allow("GET,POST api.test")...)))
	}
	for _, round := range differentialRounds {
		line := fmt.Sprint(round, " ", count, " ", body)
		switch round {
		case "streams":
			origin.reconfigure(first, site+"http2_max_concurrent_streams 10;")
		case "keepalives":
			origin.reconfigure(first, site+"keepalive_timeout 5ms;")
		case "moved":
			l.DNS.Set("api.test", 1, second)
			origin.reconfigure(second, site)
		case "readdressed":
			if changeHostAddress(l); !a.walled {
				line += " fresh" // with no gate, a kept connection would hang for a quarter of an hour
			}
		}
		for _, c := range clients {
			c.Send(line)
		}
		busy := func(c *labtest.Process) bool { return !strings.HasSuffix(c.Stdout(), "done "+round+"\n") }
		for end := time.Now().Add(lab.Patience); round == "reloads" && slices.ContainsFunc(clients, busy) && time.Now().Before(end); {
			origin.reload()
			time.Sleep(50 * time.Millisecond)
		}
		for _, c := range clients {
			c.Await("done " + round)
		}
	}
	for _, c := range clients {
		r := c.OK()
		if wantNoDenial(t, r); len(r.Of(events.Warning)) > 0 {
			t.Errorf("a warning: %v", r)
		}
		printed = slices.AppendSeq(printed, strings.Lines(r.Stdout+r.Stderr))
	}
	return printed, origin.served()
}

// TestDifferential runs the same work direct and gated. AGENTWALL_REQUESTS sets the number of requests in each run.
func TestDifferential(t *testing.T) {
	t.Parallel()
	const clients, methods = 7, 2
	total, err := strconv.Atoi(cmp.Or(os.Getenv("AGENTWALL_REQUESTS"), "5000"))
	if err != nil {
		t.Fatal(err)
	}
	count := total/(clients*methods*len(differentialRounds)) + 1
	total = count * clients * methods * len(differentialRounds)
	body := strings.Repeat("0123456789", 500)

	// outcome parts the right answers from all else.
	outcome := func(a arm) (answers map[string]bool, others, served []string) {
		printed, served := runRounds(t, a, count, body)
		answers = map[string]bool{}
		for _, line := range printed {
			if strings.HasPrefix(line, "GET /") || strings.HasPrefix(line, "POST /") && strings.HasSuffix(line, " true\n") {
				answers[line] = true
			} else if !strings.HasPrefix(line, "done ") {
				others = append(others, line)
			}
		}
		t.Logf("walled %v: %d of %d requests were answered; the first failures: %q", a.walled, len(answers), total, others[:min(len(others), 3)])
		return answers, others, served
	}
	direct, _, _ := outcome(arm{walled: false})
	if len(direct) < total*3/4 {
		t.Fatal("too much fails with no gate for a comparison")
	}
	gated, failures, served := outcome(arm{walled: true})

	var lacking []string
	for answer := range direct {
		if !gated[answer] {
			lacking = append(lacking, answer)
		}
	}
	if slices.Sort(lacking); len(lacking) > 0 {
		t.Errorf("the gated run lacks %d answers, such as %q; it printed %q", len(lacking), lacking[:min(len(lacking), 10)], failures[:min(len(failures), 10)])
	}
	seen := map[string]bool{}
	for _, line := range served {
		request := line[:strings.LastIndexByte(line, ' ')]
		if seen[request] {
			t.Errorf("nginx acted twice on %s", request)
		}
		seen[request] = true
	}
}
