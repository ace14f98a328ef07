package client

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"agentwall/policy"
)

// suitAgents makes the agents of the -strict presets send what the gate can read, or says what will not work.
func (r *run) suitAgents(q *request, rules *policy.Policy) {
	has := func(file string) bool {
		_, err := os.Lstat(filepath.Join(r.sources.spec.Home, file))
		return err == nil
	}
	if rules.Uses("claude-strict") {
		const gzip = "CLAUDE_CODE_GZIP_REQUEST_BODIES"
		q.unset(gzip)
		q.command.Env = append(q.command.Env, []byte(gzip+"=0"))
		if settings, _ := os.ReadFile(filepath.Join(r.sources.spec.Home, ".claude.json")); bytes.Contains(settings, []byte(`"primaryApiKey"`)) {
			r.console.warn("the API key that Claude Code keeps in ~/.claude.json can be read in this wall, and is refused by its gate; move it to ANTHROPIC_API_KEY")
		}
	}
	if rules.Uses("codex-strict") && has(".codex/auth.json") {
		r.console.warn("codex-strict covers API keys alone, and the sign-in in ~/.codex/auth.json does not work in this wall; export CODEX_API_KEY, or use the codex preset")
	}
	if rules.Uses("gemini-strict") && has(".gemini/oauth_creds.json") {
		r.console.warn("gemini-strict covers API keys alone, and the sign-in in ~/.gemini/oauth_creds.json does not work in this wall; export GEMINI_API_KEY, or use the gemini preset")
	}
}

// announcePreset names the preset that was added for the command, and tells an agent's user if their files are open to it.
func (r *run) announcePreset(rules *policy.Policy) {
	if preset := r.sources.Preset; preset != "" && !rules.Uses(preset+"-strict") {
		r.console.note(fmt.Sprintf("using the %s preset (agentwall presets %[1]s shows it; --no-preset leaves it out)", preset))
	}
	if agent := filepath.Base(r.sources.spec.Command); !rules.HasFileRules() && slices.Contains(policy.Presets(), agent+"-strict") {
		r.console.note("no rule keeps " + agent + " from your files and keys; agentwall init --project writes some, and --strict adds them for one run")
	}
}
