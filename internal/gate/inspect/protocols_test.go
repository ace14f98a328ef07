package inspect

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"agentwall/policy"
)

// found returns a request's operations as words, or "unreadable".
func found(r Request, format policy.Format) string {
	result := Read(r, format, nil)
	if result.Read != format {
		return "unreadable"
	}
	var words []string
	for _, op := range result.Operations {
		words = append(words, strings.TrimPrefix(string(op.Kind), "graphql-")+":"+op.Name)
	}
	return strings.Join(words, " ")
}

func TestGraphQL(t *testing.T) {
	query := func(text string) Request { return post(`{"query":` + quote(text) + `}`) }
	get := func(query string) Request { return Request{Method: "GET", Query: query, Header: http.Header{}} }
	both := query("{a}")
	both.Query = "Query[]=mutation{b}"
	for i, test := range []struct {
		Request
		want string
	}{
		{query("{a{x} __typename b}"), "query:a query:b"},
		{query("# query\r\nmutation{safe: drop(s:\"} query {\") @skip(if:true)}"), "mutation:drop"},
		{query("mutation{...F ...on M{c}} fragment F on M{a ...G} fragment G on M{b ...F}"), "mutation:a mutation:b mutation:c"},
		{query("mutation{__typename}"), "mutation:__typename"},
		{query("subscription{a}"), "subscription:a"},
		{post(`{"query":"query A{a} mutation B{b}","operationName":"B","variables":null}`), "mutation:b"},
		{post(`[{"query":"{a}"},{"query":"mutation{b}"}]`), "query:a mutation:b"},
		{post("mutation{a}", "Content-Type", "Application/GraphQL"), "mutation:a"},
		{get("query=" + url.QueryEscape("mutation{a}")), "mutation:a"},
		{get("theme=dark"), ""},
	} {
		if got := found(test.Request, policy.FormatGraphQL); got != test.want {
			t.Errorf("%d: got %q, want %q", i, got, test.want)
		}
	}
	for i, r := range []Request{
		both, query("query A{a} mutation B{b}"), query("{...F}"), query("{...F} fragment F on Q{a} fragment F on Q{b}"), query("{a"), query(""),
		query("#\r{a}"), query(`{a(s:"""x"""") b}`), query(strings.Repeat("{a", 50_000)), query("{" + strings.Repeat("a ", maxOperations+1) + "}"),
		post(`{"query":"query A{a} mutation A{b}","operationName":"A"}`), post(`{"query":"{a}","Query":"mutation{b}"}`), post(`[{"QUERY":"{a}"}]`),
		post(`{"query":"{a}","extensions":{"persistedQuery":{}}}`), post(`{"query":"{a}","documentId":"1"}`), post(`{"query":["{a}"]}`), post(`[]`),
		post(`{"query":"{a}"}`, "Content-Type", "multipart/form-data; boundary=x"),
		get("query={a}&query={b}"), get("documentId=1"), get(`query={a}&extensions={"persistedQuery":1}`), get("a=1;query=mutation{a}"),
	} {
		if got := found(r, policy.FormatGraphQL); got != "unreadable" {
			t.Errorf("doubtful %d: got %q", i, got)
		}
	}
}

const mcpCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"rm","arguments":{"path":"/a"}}}`

func TestMCP(t *testing.T) {
	changed := func(old, text string) Request { return post(strings.Replace(mcpCall, old, text, 1)) }
	for i, test := range []struct {
		Request
		want string
	}{
		{post(mcpCall, "Mcp-Method", "tools/call", "Mcp-Name", "=?base64?cm0=?="), "mcp:rm"},
		{post(`[{"jsonrpc":"2.0","method":"notifications/initialized"},{"jsonrpc":"2.0","id":1,"result":{}},` + mcpCall + `]`), "mcp: mcp: mcp:rm"},
		{changed(`"id":1,`, ""), "mcp:rm"},
		{changed("tools/call", "admin/reset"), "mcp:admin/reset"},
		{Request{Method: "GET", Header: http.Header{"Accept": {"text/event-stream"}}}, "mcp:"},
		{Request{Method: "DELETE", Header: http.Header{}}, ""},
		{post(mcpCall, "Mcp-Name", "ls"), "unreadable"},
		{post(mcpCall, "Mcp-Method", "tools/list"), "unreadable"},
		{changed(`"name":"rm"`, `"name":"ls","Name":"rm"`), "unreadable"},
		{changed(`"method"`, `"result":1,"Method"`), "unreadable"},
		{changed(`"rm"`, `"rm\u0000"`), "unreadable"},
		{changed(`"rm"`, `["rm"]`), "unreadable"},
		{changed("tools/call", "Tools/Call"), "unreadable"},
	} {
		if got := found(test.Request, policy.FormatMCP); got != test.want {
			t.Errorf("%d: got %q, want %q", i, got, test.want)
		}
	}
}

func TestJSONRulesSeeEveryWayOfSendingAnOperation(t *testing.T) {
	if got := judge("allow mcp a.test; deny mcp a.test json.params.arguments.path=/a", post("["+mcpCall+"]")); got != denied {
		t.Errorf("in a batch: %s", got)
	}
	get := Request{Method: "GET", Query: `query={a}&variables={"id":1}`}
	if got := judge("a.test; deny graphql-query a.test json.variables.id=1", get); got != unreadable {
		t.Errorf("in a URL: %s", got)
	}
}

// FuzzProtocols wants encoding/json to agree on the tool, and each refusal to be JSON.
func FuzzProtocols(f *testing.F) {
	for _, body := range []string{mcpCall, `[{"query":"mutation A($v:I){...F} fragment F on M{a(s:\"\")}","variables":{"v":1}}]`, `{"operation":"upload"}`} {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		for _, format := range []policy.Format{policy.FormatMCP, policy.FormatGraphQL, policy.FormatLFS} {
			result := Read(post(body), format, nil)
			if answer, ok := result.Refusal(body); ok && !json.Valid([]byte(answer.Body)) {
				t.Fatalf("the refusal is %q", answer.Body)
			}
			if result.Read != 0 && len(result.Operations) == 0 {
				t.Fatal("a body that was read does nothing")
			}
			var message struct {
				Method string
				Params struct{ Name string }
			}
			_ = json.Unmarshal([]byte(body), &message)
			if result.Read == policy.FormatMCP && message.Method == callTool && result.Operations[0].Name != message.Params.Name {
				t.Fatalf("got %+v, and encoding/json %+v", result.Operations, message)
			}
		}
	})
}
