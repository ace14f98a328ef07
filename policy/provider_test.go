package policy

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func loadIn(text string, environ ...string) (*Policy, error) {
	return Load(Environment(environ), Source{Name: "p", Data: []byte(text)})
}

func TestClaudeStrictKnowsTheGateway(t *testing.T) {
	for base, want := range map[string]string{
		"":                            "secret ANTHROPIC_API_KEY https://api.anthropic.com optional=yes",
		"https://llm.test":            "secret ANTHROPIC_API_KEY https://llm.test optional=yes",
		"https://llm.test/a, *#b/":    "secret ANTHROPIC_API_KEY https://llm.test/a%2C%20%2A%23b/** optional=yes",
		"http://localhost:4000":       "allow POST http://localhost:4000/v1/messages/**",
		"http://llm.test":             "a secret cannot go to http://llm.test",
		"https://me:hunter2@llm.test": "no user name or password",
	} {
		p, err := loadIn("use claude-strict", baseURL+"="+base)
		if err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2")) || err == nil && !slices.Contains(p.Lines(), want) {
			t.Errorf("%q: want %q, and the error is %v", base, want, err)
		}
	}
}

func TestClaudeStrictStopsOnACloud(t *testing.T) {
	for cloud, want := range map[string]string{
		"BEDROCK": "secret AWS_BEARER_TOKEN_BEDROCK https://bedrock-runtime.eu-west-1.amazonaws.com",
		"VERTEX":  "allow https://aiplatform.googleapis.com",
	} {
		_, err := loadIn("use claude-strict", "CLAUDE_CODE_USE_"+cloud+"=1", "AWS_REGION=eu-west-1", "CLOUD_ML_REGION=global")
		e, ok := errors.AsType[*Error](err)
		if !ok || !strings.Contains(e.Hint, want) {
			t.Fatalf("%s: got %+v", cloud, e)
		}
		_, lines, _ := strings.Cut(e.Hint, "lines: ")
		load(t, lines)
	}
	if _, err := loadIn("use claude-strict", "CLAUDE_CODE_USE_BEDROCK=0"); err != nil {
		t.Error(err)
	}
}

func TestLoginIsOneLine(t *testing.T) {
	p := load(t, "login Claude; login claude")
	want := []string{"login claude", "deny " + claudeMint + "*", "deny " + claudeMint + "*/**"}
	if !slices.Equal(p.Lines(), want) || !slices.Equal(load(t, strings.Join(want, "\n")).Lines(), want) {
		t.Errorf("got %q", p.Lines())
	}
	for _, bad := range []string{"login", "login codex", "login cluade", "login claude from=x"} {
		if _, err := loadIn(bad); err == nil {
			t.Errorf("%q loads", bad)
		}
	}
}
