package attach

import (
	"io/fs"
	"slices"
	"strings"

	"agentwall/internal/failure"
)

// CheckResolver refuses a host on which glibc would look names up through a local daemon's socket. The wall would
// see none of those look-ups, so no allowed name would be pinned and any name would get out. root is the host's
// root directory.
func CheckResolver(root fs.FS) error {
	const why = ", which this kernel cannot keep an attached cgroup from (Linux 6.7 can)"
	if exists(root, "run/systemd/resolve/io.systemd.Resolve") && slices.Contains(hostSources(root), "resolve") {
		return &failure.Error{
			Message: "programs here look names up through systemd-resolved's socket" + why,
			Hint:    `in /etc/nsswitch.conf, take "resolve [!UNAVAIL=return]" out of the hosts: line and keep "dns"; resolved still answers, on port 53`,
		}
	}
	// At boot a slice may be walled before nscd has started.
	nscd := []string{"run/nscd/socket", "var/run/nscd/socket", "etc/systemd/system/multi-user.target.wants/nscd.service"}
	if slices.ContainsFunc(nscd, func(path string) bool { return exists(root, path) }) && nscdServesHosts(root) {
		return &failure.Error{
			Message: "programs here look names up through nscd's socket, whatever /etc/nsswitch.conf says" + why,
			Hint:    `set "enable-cache hosts no" in /etc/nscd.conf, and restart nscd`,
		}
	}
	return nil
}

func exists(root fs.FS, path string) bool {
	_, err := fs.Stat(root, path)
	return err == nil
}

// settings returns the words of each line of a file, without its comments.
func settings(root fs.FS, path string) (lines [][]string) {
	text, _ := fs.ReadFile(root, path)
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		lines = append(lines, strings.FieldsFunc(line, func(r rune) bool { return r <= ' ' || r == ':' || r == '[' }))
	}
	return lines
}

func hostSources(root fs.FS) (sources []string) {
	for _, words := range settings(root, "etc/nsswitch.conf") {
		if len(words) > 0 && words[0] == "hosts" {
			sources = append(sources, words[1:]...)
		}
	}
	return sources
}

// nscdServesHosts takes silence for yes, since the running nscd may have been given another file.
func nscdServesHosts(root fs.FS) bool {
	serves := true
	for _, words := range settings(root, "etc/nscd.conf") {
		if len(words) == 3 && words[0] == "enable-cache" && words[1] == "hosts" {
			serves = words[2] != "no"
		}
	}
	return serves
}
