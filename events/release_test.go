package events

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"testing"
)

// wantWhole checks that each value in a file is read with nothing left over, and is written again as it was.
func wantWhole[T Event | Summary](t *testing.T, path string) {
	sample, err := os.ReadFile(path)
	if err != nil || len(sample) == 0 {
		t.Fatalf("no sample: %v", err)
	}
	for values := json.NewDecoder(bytes.NewReader(sample)); values.More(); {
		var (
			stored  json.RawMessage
			value   T
			compact bytes.Buffer
			written bytes.Buffer
		)
		if err := values.Decode(&stored); err != nil {
			t.Fatal(err)
		}
		encoder := json.NewEncoder(&written)
		encoder.SetEscapeHTML(false)
		if err := errors.Join(json.Unmarshal(stored, &value), encoder.Encode(value), json.Compact(&compact, stored)); err != nil {
			t.Fatal(err)
		}
		if written.String() != compact.String()+"\n" {
			t.Errorf("stored  %s\nwritten %s", &compact, &written)
		}
	}
}

func TestReleasedLogsOpenWhole(t *testing.T) { wantWhole[Event](t, "testdata/released-events.jsonl") }
func TestReleasedSummariesOpenWhole(t *testing.T) {
	wantWhole[Summary](t, "testdata/released-summaries.json")
}
