package events

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestNamesAreAnArrayInJSON(t *testing.T) {
	e := Event{Type: Deny, Operation: "mcp", Names: NamesOf("a,b", "", "\x1b\xff")}
	line, err := json.Marshal(e)
	if err != nil || !strings.Contains(string(line), `"operation":"mcp","names":["a,b","","\u001b`+"\ufffd"+`"]`) {
		t.Fatalf("got %s, %v", line, err)
	}
	var read Event
	if err := json.Unmarshal(line, &read); err != nil || read.Names != e.Names {
		t.Errorf("read %+v, %v", read, err)
	}
	if line, _ := json.Marshal(Event{}); strings.Contains(string(line), "names") {
		t.Errorf("got %s", line)
	}
}
