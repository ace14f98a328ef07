package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"agentwall/events"
	"agentwall/internal/lab"
)

type fileArguments struct {
	Path string `json:"path"`
}

// probeMCP URL REVISION TOOL:PATH… lists the tools, and makes the calls in one session. The revision 2024-11-05 has a
// transport of its own.
var probeMCP = newProbe("mcp", func(args []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
	defer cancel()
	var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: args[0]}
	if args[1] == "2024-11-05" {
		transport = &mcp.SSEClientTransport{Endpoint: args[0]}
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "probe"}, nil).Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: args[1]})
	if err != nil {
		return err
	}
	tools, err := session.ListTools(ctx, nil)
	if err != nil {
		return err
	}
	fmt.Println(len(tools.Tools), "tools under", session.InitializeResult().ProtocolVersion)
	for _, call := range args[2:] {
		tool, path, _ := strings.Cut(call, ":")
		_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: fileArguments{path}})
		fmt.Println(call, err)
	}
	return session.Close()
})

// newMCPServer returns a server for one revision, and a function that lists the calls that it has run.
func newMCPServer(revision string) (http.Handler, func() []string) {
	var mu sync.Mutex
	var calls []string
	server := mcp.NewServer(&mcp.Implementation{Name: "files"}, nil)
	for _, name := range []string{"read_file", "delete_file", "share_file"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, _ *mcp.CallToolRequest, in fileArguments) (*mcp.CallToolResult, fileArguments, error) {
			mu.Lock()
			defer mu.Unlock()
			calls = append(calls, name+":"+in.Path)
			return nil, in, nil
		})
	}
	pick := func(*http.Request) *mcp.Server { return server }
	var handler http.Handler = mcp.NewStreamableHTTPHandler(pick, &mcp.StreamableHTTPOptions{Stateless: revision >= "2026"})
	if revision == "2024-11-05" {
		handler = mcp.NewSSEHandler(pick, nil)
	}
	return handler, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(calls)
	}
}

func TestMCP(t *testing.T) {
	t.Parallel()
	for _, revision := range []string{"2026-07-28", "2025-06-18", "2024-11-05"} {
		t.Run(revision, func(t *testing.T) {
			bothArms(t, func(t *testing.T, a arm) {
				const url = "https://mcp.test/mcp"
				l := newLab(t)
				handler, calls := newMCPServer(revision)
				l.Site("mcp.test").Handle(handler)
				client := probeMCP(url, revision, "share_file:a", "delete_file:work", "read_file:/etc/shadow", "delete_file:scratch", "read_file:a")
				if revision == "2024-11-05" { // its client ends a session at the first refusal
					client = lab.Shell(`url=$3 revision=$4; shift 4; for call; do probe mcp $url $revision $call; done`, client.Args...)
				}
				r := l.OK(a.wall(client, "--allow", "mcp "+url+" tool=read_*", "--ask", "mcp "+url+" tool=delete_*",
					"--deny", "mcp "+url+" json.params.arguments.path=/etc/*", "--approver", `tee -a questions | grep -q '"preview":"path=scratch"'`))

				wantOutput(t, r, "3 tools under "+revision, "delete_file:scratch <nil>", "read_file:a <nil>")
				for _, call := range []string{"share_file:a", "delete_file:work", "read_file:/etc/shadow"} {
					a.wantStopped(t, call, slices.Contains(calls(), call))
				}
				a.wantEvent(t, r, events.Event{Reason: "tool", Hint: "allow mcp " + url + " tool=share_file"})
				if a.walled {
					if revision != "2024-11-05" {
						wantOutput(t, r, `delete_file:work calling "tools/call": agentwall: it needs the operator's approval, and the answer was no`)
					}
					if asked := l.OK(lab.Command("cat", "questions")).Stdout; strings.Count(asked, "\n") != 2 || r.Summary.RequestsBlocked != 2 {
						t.Errorf("want 2 questions and 2 denials: %s%v", asked, r)
					}
				}
			})
		})
	}
}
