package doctor

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"agentwall/internal/cli/attach"
	"agentwall/internal/failure"
)

// checkResolver reads how names are looked up below root. hidesResolvers says that the kernel can turn an attached
// cgroup away from resolved's and nscd's sockets; run hides them on any kernel.
func checkResolver(root fs.FS, hidesResolvers bool) []finding {
	var servers, hidden []string
	for _, words := range settings(root, "etc/resolv.conf", "nameserver") {
		if _, err := netip.ParseAddr(words[0]); err == nil && len(servers) < 3 {
			servers = append(servers, words[0])
		}
	}
	resolved := exists(root, "run/systemd/resolve/io.systemd.Resolve")
	if resolved {
		hidden = append(hidden, "systemd-resolved")
	}
	if exists(root, "run/nscd/socket") || exists(root, "var/run/nscd/socket") {
		hidden = append(hidden, "nscd")
	}

	var findings []finding
	switch {
	case len(servers) == 0 && resolved:
		findings = append(findings, finding{
			"resolver", warning, "/etc/resolv.conf names no server, and a wall cannot use systemd-resolved's socket",
			"as root: ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf",
		})
	case len(servers) == 0:
		findings = append(findings, finding{
			"resolver", warning, "/etc/resolv.conf names no server, so allowed names are asked of 127.0.0.1",
			`unless a resolver listens there, add "nameserver ADDRESS" to that file`,
		})
	default:
		text := "allowed names are asked of " + strings.Join(servers, ", ")
		if len(hidden) > 0 {
			text += "; run hides the socket of " + strings.Join(hidden, " and of ")
		}
		findings = append(findings, finding{topic: "resolver", text: text})
	}

	// With no hosts: line, libc uses DNS.
	if hosts := settings(root, "etc/nsswitch.conf", "hosts"); len(hosts) > 0 && !slices.Contains(slices.Concat(hosts...), "dns") {
		findings = append(findings, finding{
			"resolver", warning, `the hosts: line of /etc/nsswitch.conf lacks "dns", so most programs in a wall will resolve no name`,
			`add "dns" at the end of that line`,
		})
	}
	if refused, ok := errors.AsType[*failure.Error](attach.CheckResolver(root)); ok && !hidesResolvers {
		findings = append(findings, finding{"resolver", warning, "run works, but attach refuses: " + refused.Message, refused.Hint})
	}
	return findings
}

func exists(root fs.FS, path string) bool {
	_, err := fs.Stat(root, path)
	return err == nil
}

// settings returns the words, at least one, that follow key on each line of a file. A missing file has no line.
func settings(root fs.FS, path, key string) (found [][]string) {
	text, _ := fs.ReadFile(root, path)
	for line := range strings.Lines(string(text)) {
		if i := strings.IndexAny(line, "#;"); i >= 0 {
			line = line[:i]
		}
		words := strings.Fields(strings.NewReplacer(key+":", key+" ", "[", " [").Replace(line))
		if len(words) > 1 && words[0] == key {
			found = append(found, words[1:])
		}
	}
	return found
}
