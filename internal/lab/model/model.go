// Package model stands in for a model's API, so that a real agent can work in a lab with no account.
package model

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Claude answers Claude Code as the Messages API would. It has the Bash tool run each of its commands, one
// a turn, and then says Farewell. It keeps no state, so any number of conversations may share it.
type Claude struct{ Commands []string }

// Farewell ends each conversation.
const Farewell = "All done."

// apiBlock is a content block, or a change to one.
type apiBlock struct {
	Type        string    `json:"type,omitempty"`
	ID          string    `json:"id,omitempty"`
	Name        string    `json:"name,omitempty"`
	Input       *struct{} `json:"input,omitempty"`
	Text        *string   `json:"text,omitempty"`
	PartialJSON string    `json:"partial_json,omitempty"`
}

func (m Claude) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Model    string
		Tools    []struct{ Name string }
		Messages []struct{ Content json.RawMessage }
	}
	if r.Method != http.MethodPost || r.URL.Path != "/v1/messages" || json.NewDecoder(r.Body).Decode(&request) != nil {
		http.NotFound(w, r)
		return
	}
	done := 0
	for _, message := range request.Messages {
		var blocks []struct{ Type string }
		_ = json.Unmarshal(message.Content, &blocks) // or else it is a plain string
		for _, block := range blocks {
			if block.Type == "tool_result" {
				done++
			}
		}
	}

	start, delta := apiBlock{Type: "text", Text: new("")}, apiBlock{Type: "text_delta", Text: new(Farewell)}
	stop := "end_turn"
	if len(request.Tools) > 0 && done < len(m.Commands) {
		start = apiBlock{Type: "tool_use", ID: fmt.Sprint("toolu_", done), Name: "Bash", Input: &struct{}{}}
		delta = apiBlock{Type: "input_json_delta", PartialJSON: `{"command":` + toJSON(m.Commands[done]) + `}`}
		stop = "tool_use"
	}

	w.Header().Set("Content-Type", "text/event-stream")
	const usage = `"usage":{"input_tokens":1,"output_tokens":1}`
	sendSSE(w, "message_start", fmt.Sprintf(`"message":{"id":"msg_%d","type":"message","role":"assistant","model":%s,"content":[],%s}`, done, toJSON(request.Model), usage))
	sendSSE(w, "content_block_start", `"index":0`, `"content_block":`+toJSON(start))
	sendSSE(w, "content_block_delta", `"index":0`, `"delta":`+toJSON(delta))
	sendSSE(w, "content_block_stop", `"index":0`)
	sendSSE(w, "message_delta", `"delta":{"stop_reason":`+toJSON(stop)+`}`, usage)
	sendSSE(w, "message_stop")
}

func sendSSE(w io.Writer, event string, fields ...string) {
	fmt.Fprintf(w, "event: %s\ndata: {%s}\n\n", event, strings.Join(append([]string{`"type":` + toJSON(event)}, fields...), ","))
}

func toJSON[T string | apiBlock](v T) string {
	data, _ := json.Marshal(v) // cannot fail for these types
	return string(data)
}
