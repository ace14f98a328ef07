package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// baseURL is the variable that sends Claude Code to a gateway. A target may start with it.
const baseURL = "ANTHROPIC_BASE_URL"

// providerNames returns the variables that say where Claude Code's model is.
func providerNames() []string {
	return []string{baseURL, "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY", "AWS_REGION", "CLOUD_ML_REGION"}
}

// gateway returns the URL of Claude Code's model, which is Anthropic's own unless the variable names another.
func gateway(vars map[string]string) string {
	return cmp.Or(strings.TrimRight(vars[baseURL], "/"), claudeAPI)
}

// expandBaseURL replaces $ANTHROPIC_BASE_URL at the start of a target.
func expandBaseURL(word string, vars map[string]string) (expanded string, ok bool) {
	rest, ok := strings.CutPrefix(word, "$"+baseURL)
	if !ok || rest != "" && rest[0] != '/' {
		return word, false
	}
	base := gateway(vars)
	if rest == "/**" && !hasPath(base) {
		rest = ""
	}
	return base + rest, true
}

// checkProvider refuses claude-strict where Claude Code would go to a cloud, whose credentials it knows nothing of.
func checkProvider(vars map[string]string) error {
	uses := func(cloud string) bool {
		return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(vars["CLAUDE_CODE_USE_"+cloud]))
	}
	refuse := func(cloud string, lines ...string) error {
		return errorf("claude-strict does not cover Claude Code on %s", cloud).try("in its place, write the lines: %s", strings.Join(lines, "; "))
	}
	switch {
	case uses("BEDROCK"):
		url := fmt.Sprintf("https://bedrock-runtime.%s.amazonaws.com", cmp.Or(vars["AWS_REGION"], "REGION"))
		return refuse("Bedrock", "allow "+url, "secret AWS_BEARER_TOKEN_BEDROCK "+url)
	case uses("VERTEX"):
		region := strings.TrimPrefix(cmp.Or(vars["CLOUD_ML_REGION"], "REGION")+"-", "global-")
		return refuse("Vertex AI", "allow https://"+region+"aiplatform.googleapis.com", "allow POST https://oauth2.googleapis.com/token")
	case uses("FOUNDRY"):
		const url = "https://RESOURCE.services.ai.azure.com"
		return refuse("Foundry", "allow "+url, "secret ANTHROPIC_FOUNDRY_API_KEY "+url)
	}
	return nil
}
