// Package starter writes a first policy from what the user's tools are configured to reach.
package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"agentwall/policy"
)

// A finding is what one tool said.
type finding struct {
	places []string // URLs, which may hold credentials
	notes  []string // never anything that the tool printed
	err    error
}

// Policy asks each installed tool, in the working directory and with no network, and returns a commented policy.
// Of a tool's answer it keeps only scheme, host and port. A tool that has not answered when ctx ends is left out.
func Policy(ctx context.Context) string {
	all := tools()
	findings := make([]*finding, len(all))
	var asking sync.WaitGroup
	for i, t := range all {
		if program := firstInstalled(t.programs); program != "" {
			asking.Go(func() { findings[i] = new(t.ask(runner{ctx, program})) })
		}
	}
	asking.Wait()

	var out strings.Builder
	out.WriteString("# A starting policy. Review it, and save it as ~/.config/agentwall/policy.\n")
	out.WriteString("# What no rule allows is denied, and each denial shows the line to add.\n")
	out.WriteString("# Each allowed host can also be sent data. To keep one to reads: allow GET,HEAD https://HOST\n")
	out.WriteString("\n# The preset named like the command is added for you, except with --policy.\n")
	for _, agent := range []string{"claude", "codex", "gemini"} {
		out.WriteString("# use " + agent + "\n")
	}
	seen := map[string]bool{}
	for i, f := range findings {
		if f == nil {
			continue
		}
		if lines := f.lines(seen); len(lines) > 0 {
			fmt.Fprintf(&out, "\n# %s\n%s\n", all[i].title, strings.Join(lines, "\n"))
		}
	}
	out.WriteString("\n# A registry may send downloads to another host. To find such hosts:\n#   agentwall run --learn FILE -- COMMAND\n")
	return out.String()
}

func (f *finding) lines(seen map[string]bool) []string {
	var lines []string
	add := func(line string) {
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	for _, place := range f.places {
		switch rule, err := ruleFor(place); {
		case err != nil:
			add("# left out: " + err.Error())
		case rule != "" && seen[rule] && !slices.Contains(lines, rule):
			add("# as above: " + rule)
		case rule != "":
			seen[rule] = true
			add(rule)
		}
	}
	for _, note := range f.notes {
		add("# " + note)
	}
	if f.err != nil {
		add("# left out: " + f.err.Error())
	}
	return lines
}

// ruleFor returns the rule that reaches a URL, or "" for one that needs no network.
func ruleFor(place string) (string, error) {
	unreadable := errors.New("an address that names no host clearly")
	scheme, rest, ok := strings.Cut(place, "://")
	if !ok {
		scheme, rest, _ = strings.Cut(place, ":")
	}
	scheme = strings.ToLower(scheme)
	if strings.HasPrefix(scheme, "mirror") {
		return "", errors.New("a list of mirrors, whose hosts a denial or --learn will name")
	}
	scheme = scheme[strings.LastIndexByte(scheme, '+')+1:]
	if !ok || scheme == "file" || scheme == "cdrom" {
		return "", nil
	}
	authority, path := rest, ""
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		authority, path = rest[:end], rest[end:]
	}
	at := strings.LastIndexByte(authority, '@')
	u, err := url.Parse("//" + authority[at+1:])
	// A password with a slash in it would pass for the host. An npm scope's @ is no sign of one.
	if err != nil || strings.Contains(strings.ReplaceAll(path, "/@", ""), "@") ||
		strings.Contains(path, "@") && !strings.Contains(u.Host, ".") && u.Hostname() != "localhost" {
		return "", unreadable
	}
	// An agent can write the directory's remotes, so only a known scheme and one host may reach the rule.
	var target string
	switch scheme {
	case "http", "https":
		target = scheme + "://" + u.Host
	case "ssh":
		target = "tcp://" + net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "22"))
	case "git":
		target = "tcp://" + net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "9418"))
	default:
		return "", unreadable
	}
	p, err := policy.Load(policy.Flag("allow", target))
	if err != nil || len(p.Lines()) != 1 || strings.ContainsAny(u.Host, "*,") || strings.HasPrefix(u.Host, ".") {
		return "", unreadable
	}
	return p.Lines()[0], nil
}

func firstInstalled(programs []string) string {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err == nil {
			return program
		}
	}
	return ""
}

// A runner runs one program.
type runner struct {
	ctx     context.Context
	program string
}

// output never puts the program's own words in its error, since they may quote a URL with its token.
func (r runner) output(args ...string) (string, error) {
	cmd := exec.CommandContext(r.ctx, r.program, args...)
	cmd.WaitDelay = time.Second
	cmd.Env = append(os.Environ(),
		// No tool is to fetch a toolchain or look for an update.
		"GOTOOLCHAIN=local", "RUSTUP_AUTO_INSTALL=0", "CARGO_NET_OFFLINE=true", "COREPACK_ENABLE_NETWORK=0",
		"npm_config_offline=true", "npm_config_update_notifier=false", "PIP_DISABLE_PIP_VERSION_CHECK=1",
		"RUSTC_BOOTSTRAP=1", // cargo config is an unstable command
		"LC_ALL=C", "COLUMNS=1000", "NO_COLOR=1",
	)
	out, err := cmd.Output()
	switch {
	case err == nil:
		return string(out), nil
	case r.ctx.Err() != nil:
		return "", fmt.Errorf("%s did not answer in time", r.program)
	}
	return "", fmt.Errorf("%s %s failed", r.program, strings.Join(args, " "))
}
