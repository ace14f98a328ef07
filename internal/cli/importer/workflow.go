package importer

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"agentwall/policy"
)

// A workflow is the part of a GitHub Actions workflow that leads to harden-runner's inputs.
type workflow struct {
	Jobs map[string]struct {
		Steps []struct {
			Uses string            `yaml:"uses"`
			With map[string]string `yaml:"with"`
		} `yaml:"steps"`
	} `yaml:"jobs"`
}

// readWorkflow reads the endpoints of every job that uses harden-runner.
func (c *converter) readWorkflow(name, text string) error {
	var w workflow
	if err := yaml.Unmarshal([]byte(text), &w); err != nil {
		message := strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: ")), " ")
		return &policy.Error{File: name, Message: "not a workflow's YAML: " + printable(message), Hint: formatsHint}
	}
	hardened := 0
	for _, job := range slices.Sorted(maps.Keys(w.Jobs)) {
		section, before := "jobs."+printable(job), hardened
		for _, step := range w.Jobs[job].Steps {
			if strings.HasPrefix(strings.ToLower(step.Uses), "step-security/harden-runner@") {
				hardened++
				c.hardenRunner(section, step.With)
			}
		}
		if hardened == before {
			c.skip(section, "it does not use harden-runner")
		}
	}
	if hardened == 0 {
		return &policy.Error{File: name, Message: "no job uses step-security/harden-runner", Hint: formatsHint}
	}
	if hardened > 1 {
		c.differ("the jobs' endpoints are joined here, so each may reach the others'")
	}
	c.differ("port 443 takes only TLS here, and port 80 only HTTP; hosts that harden-runner allows unasked, such as the runner's own, need a rule")
	return nil
}

func (c *converter) hardenRunner(section string, inputs map[string]string) {
	expression := regexp.MustCompile(`(?s)\$\{\{.*?\}\}`)
	for _, input := range slices.Sorted(maps.Keys(inputs)) {
		switch value := inputs[input]; {
		case input == "allowed-endpoints":
			if expression.MatchString(value) {
				c.skip(section, "an endpoint is a ${{ }} expression, which only GitHub can fill in")
			}
			for endpoint := range strings.FieldsSeq(expression.ReplaceAllLiteralString(value, "\x00")) {
				if !strings.Contains(endpoint, ":") {
					endpoint += ":443"
				}
				if !strings.Contains(endpoint, "\x00") {
					c.allow(section, "allow", endpoint)
				}
			}
		case input == "egress-policy" && value != "block":
			c.differ(section + " may only audit, and a wall blocks unless it is run with --audit")
		case input == "policy" || input == "use-policy-store":
			c.skip(section+"."+input, "those endpoints are kept at StepSecurity, not in this file")
		case input != "egress-policy" && value != "false":
			c.unread(section + "." + input)
		}
	}
}
