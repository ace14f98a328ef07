package starter

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// longestWord is the longest segment of a server's path that is not taken for a key.
const longestWord = 16

// mcpServers has each tool call to the checkout's remote servers asked. One that the agent starts runs in the wall.
func (s *survey) mcpServers() []*section {
	out := &section{title: fromCheckout + ".mcp.json"}
	var file struct {
		MCPServers map[string]struct{ Type, URL string }
	}
	if text := out.read(s.Dir + "/.mcp.json"); text != "" && json.Unmarshal([]byte(text), &file) != nil {
		out.note("left out: a file that is not JSON, or not a list of servers")
	}
	for _, name := range slices.Sorted(maps.Keys(file.MCPServers)) {
		server := file.MCPServers[name]
		if strings.HasPrefix(server.URL, "$") {
			out.note("left out: a server whose URL is in a variable")
		}
		a, ok := out.web(server.URL)
		if !ok {
			continue
		}
		target := a.origin()
		// The older transport posts to a second path.
		if server.Type != "sse" && a.hasPlainPath() && !slices.ContainsFunc(strings.Split(a.path, "/"), func(word string) bool { return len(word) > longestWord }) {
			target += "/" + a.path
		}
		out.add("ask mcp " + target)
	}
	return []*section{out}
}
