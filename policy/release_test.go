package policy

import (
	"os"
	"strings"
	"testing"
)

// TestReleasedVerdictsHold reads lines of three kinds: "policy RULES", "under RULES" for its ceiling, and
// "OUTCOME ATTEMPT" as the release decided it.
func TestReleasedVerdictsHold(t *testing.T) {
	sample, err := os.ReadFile("testdata/released.txt")
	if err != nil || len(sample) == 0 {
		t.Fatalf("no sample: %v", err)
	}
	var p *Policy
	for line := range strings.Lines(string(sample)) {
		switch first, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t"); first {
		case "policy":
			p = load(t, rest)
		case "under":
			p = p.Under(load(t, rest))
		default:
			attempts{rest: first}.check(t, p)
		}
	}
}
