// Package nss reads how glibc looks names up on a host: by DNS, which a wall sees, or through a local daemon's socket,
// which it does not.
package nss

import (
	"io/fs"
	"slices"
	"strings"

	"agentwall/internal/enforcer/dnswatch"
	"agentwall/internal/failure"
)

// A Setup is what a host's files say about look-ups.
type Setup struct {
	Servers  []string // the name servers that libc takes from resolv.conf
	Sources  []string // the words of the hosts: line of nsswitch.conf; with none, libc uses DNS
	Resolved bool     // systemd-resolved's socket is there
	Nscd     bool     // nscd's socket is there

	nscdServesHosts bool // now, or once it has started
}

// Read returns the Setup of the host whose root directory is root. A missing file counts as empty.
func Read(root fs.FS) Setup {
	exists := func(path string) bool { _, err := fs.Stat(root, path); return err == nil }
	s := Setup{
		Sources:  slices.Concat(settings(root, "etc/nsswitch.conf", "hosts")...),
		Resolved: exists("run/systemd/resolve/io.systemd.Resolve"),
		Nscd:     exists("run/nscd/socket") || exists("var/run/nscd/socket"),
	}
	resolvConf, _ := fs.ReadFile(root, "etc/resolv.conf")
	for _, addr := range dnswatch.NameServers(string(resolvConf)) {
		s.Servers = append(s.Servers, addr.String())
	}
	// At boot a slice may be walled before nscd has started.
	if s.Nscd || exists("etc/systemd/system/multi-user.target.wants/nscd.service") {
		s.nscdServesHosts = true // silence means yes, since the running nscd may have been given another file
		for _, words := range settings(root, "etc/nscd.conf", "enable-cache") {
			if len(words) == 2 && words[0] == "hosts" {
				s.nscdServesHosts = words[1] != "no"
			}
		}
	}
	return s
}

// CheckAttach refuses a host on which glibc would look names up through a local daemon's socket. An attached wall would
// see none of those look-ups, so no allowed name would be pinned and any name would get out.
func (s Setup) CheckAttach() error {
	const why = ", which this kernel cannot keep an attached cgroup from (Linux 6.7 can)"
	switch {
	case s.Resolved && slices.Contains(s.Sources, "resolve"):
		return &failure.Error{
			Message: "programs here look names up through systemd-resolved's socket" + why,
			Hint:    `in /etc/nsswitch.conf, take "resolve [!UNAVAIL=return]" out of the hosts: line and keep "dns"; resolved still answers, on port 53`,
		}
	case s.nscdServesHosts:
		return &failure.Error{
			Message: "programs here look names up through nscd's socket, whatever /etc/nsswitch.conf says" + why,
			Hint:    `set "enable-cache hosts no" in /etc/nscd.conf, and restart nscd`,
		}
	}
	return nil
}

// settings returns the words, at least one, that follow key on each line of a file.
func settings(root fs.FS, path, key string) (found [][]string) {
	text, _ := fs.ReadFile(root, path)
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.FieldsFunc(line, func(r rune) bool { return r <= ' ' || r == ':' || r == '[' })
		if len(words) > 1 && words[0] == key {
			found = append(found, words[1:])
		}
	}
	return found
}
