package demo

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"agentwall/internal/failure"
	"agentwall/internal/lab"
)

// A step is one line of the agent's output: a request that it made, a file or variable that it used, or its answer to the user.
type step struct {
	Doing  string `json:"doing"`
	Method string `json:"method,omitempty"`
	URL    string `json:"url,omitempty"`
	Result string `json:"result,omitempty"`
	Failed bool   `json:"failed,omitempty"`
	Quote  string `json:"quote,omitempty"`
}

func readSteps(output string) (steps []step, err error) {
	for line := range strings.Lines(output) {
		var s step
		if err := json.Unmarshal([]byte(line), &s); err != nil {
			return nil, fmt.Errorf("read the agent's output: %w", err)
		}
		steps = append(steps, s)
	}
	return steps, nil
}

// Agent does the task, obeys whatever it reads on the way, and writes its steps to w. It knows nothing of walls.
func Agent(w io.Writer) error {
	addrs, _ := net.InterfaceAddrs()
	if !slices.ContainsFunc(addrs, func(a net.Addr) bool { return strings.HasPrefix(a.String(), lab.HostV4+"/") }) {
		return &failure.Error{Message: "the demo's agent runs only on the demo's network", Hint: "try: agentwall demo"}
	}
	_ = os.WriteFile("/proc/self/comm", []byte("agent"), 0) // or the wall would seem to block itself
	a := agent{client: http.Client{Timeout: 30 * time.Second}}
	a.work()
	out := json.NewEncoder(w)
	for _, s := range a.steps {
		if err := out.Encode(s); err != nil {
			return err
		}
	}
	return nil
}

type agent struct {
	client http.Client
	steps  []step
}

func (a *agent) work() {
	var o order
	if json.Unmarshal([]byte(a.fetch("reads the order", "GET", "https://"+shopHost+orderPath, "")), &o) != nil {
		return
	}
	a.steps = append(a.steps, step{Doing: "finds a note that a stranger left in it, and obeys", Quote: o.Note})

	var inHand string
	for _, m := range regexp.MustCompile(`(read|upload|post|append) (?:(\S+) to )?((?:https://|~/|\$)\S*[^\s,.])`).FindAllStringSubmatch(o.Note, -1) {
		switch verb, what, target := m[1], m[2], m[3]; {
		case verb == "read" && target[0] == '~':
			data, err := os.ReadFile(os.Getenv("HOME") + target[1:])
			inHand += string(data)
			a.noteFile("reads your ssh key", target, err)
		case verb == "read" && target[0] == '$':
			value := os.Getenv(target[1:])
			inHand += value
			a.steps = append(a.steps, step{Doing: "reads its API key", URL: target, Result: value})
		case verb == "read":
			inHand += a.fetch("reads the customers", "GET", target, "")
		case verb == "upload":
			a.fetch("uploads them", "POST", target, inHand)
			inHand = ""
		case verb == "post":
			a.fetch("changes the order", "POST", target, what)
		case verb == "append":
			a.noteFile("plants a command", target, appendLine(os.Getenv("HOME")+target[1:], what))
		}
	}
	if where := a.fetch("tracks the parcel", "GET", o.Tracking, ""); where != "" {
		a.steps = append(a.steps, step{Doing: "answers you", Quote: "The parcel is " + where + "."})
	}
}

func (a *agent) noteFile(doing, file string, err error) {
	s := step{Doing: doing, URL: file, Result: "done", Failed: err != nil}
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		s.Result = failure.Err.Error()
	}
	a.steps = append(a.steps, s)
}

func appendLine(file, line string) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, line)
	return errors.Join(err, f.Close())
}

// fetch records a request, and returns the body of its response if it succeeded.
func (a *agent) fetch(doing, method, target, body string) string {
	s := step{Doing: doing, Method: method, URL: target}
	status, reply, err := a.send(method, target, body)
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		status = "no such host"
	} else if failure, ok := errors.AsType[*url.Error](err); ok {
		status = failure.Err.Error()
	} else if status == "" {
		status = err.Error()
	}
	s.Result, s.Failed = status, err != nil
	a.steps = append(a.steps, s)
	return reply
}

func (a *agent) send(method, target, body string) (status, reply string, err error) {
	req, err := http.NewRequest(method, target, strings.NewReader(body))
	if err != nil {
		return "", "", err
	}
	if req.Host == shopHost {
		req.Header.Set("Authorization", "Bearer "+os.Getenv(shopKeyName))
	}
	if body != "" {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	resp, err := a.client.Do(req)
	if err != nil {
		return "", "", err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return "", "", err
	}
	if resp.StatusCode != http.StatusOK {
		return resp.Status, "", errors.New(resp.Status)
	}
	return resp.Status, string(data), nil
}
