package rig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"agentwall/internal/lab"
)

const proxyPort = 3128

// nftables filters inside the namespace, where the command has no capability to undo it. So a verdict is one hash
// look-up with no state, and the rules go when the namespace does. The host only forwards and masquerades.
func nftables(h *Host) (wrapper, error) {
	err := errors.Join(h.lab.Host.Sysctl("net.ipv4.ip_forward", "1"), h.lab.Host.Nft(fmt.Sprintf(`table ip walls {
		chain nat {
			type nat hook postrouting priority srcnat
			ip saddr %s oifname %q masquerade
		}
	}`, wallNetwork, lab.Link)))
	if err != nil {
		return nil, err
	}
	return namespace(h, append(slices.Clone(h.list), Entry{addr: lab.Resolver, proto: "udp", port: 53}))
}

func namespace(h *Host, reachable Allowlist, env ...string) (wrapper, error) {
	elements := reachable.join(",\n", func(e Entry) string { return fmt.Sprintf("%s . %s . %d", e.addr, e.proto, e.port) })
	rules, err := h.writeFile("wall.nft", fmt.Sprintf(`table inet wall {
		set allowed {
			type ipv4_addr . inet_proto . inet_service
			size %d
			elements = { %s }
		}
		chain out {
			type filter hook output priority filter; policy drop
			ip daddr . meta l4proto . th dport @allowed accept
			oif lo accept
			meta l4proto tcp reject with tcp reset
		}
	}`, len(reachable), elements))
	walls := 0
	return func(args []string) lab.Cmd {
		walls++
		return lab.Command(append([]string{LauncherName, strconv.Itoa(walls), rules}, args...)...).As(lab.Root).With(env...)
	}, err
}

// squid is one proxy for all of a host's walls, with no cache and no access log. The host does not forward.
func squid(h *Host) (wrapper, error) {
	names := map[uint16][]Entry{}
	for _, e := range h.list.tcp() {
		names[e.port] = append(names[e.port], e)
	}
	var access string
	for _, port := range slices.Sorted(maps.Keys(names)) {
		file, err := h.writeFile(fmt.Sprint("names.", port), Allowlist(names[port]).join("\n", func(e Entry) string { return e.name }))
		if err != nil {
			return nil, err
		}
		access += fmt.Sprintf("acl port%d port %[1]d\nacl names%[1]d dstdomain -n %q\nhttp_access allow CONNECT port%[1]d names%[1]d\n", port, file)
	}
	proxy, err := h.startSquid(access + "http_access deny all")
	if err != nil {
		return nil, err
	}
	return namespace(h, Allowlist{{addr: lab.HostV4, proto: "tcp", port: proxyPort}}, "HTTPS_PROXY="+proxy)
}

// startSquid returns the URL of a squid with these access rules.
func (h *Host) startSquid(access string) (string, error) {
	proxy := net.JoinHostPort(lab.HostV4, strconv.Itoa(proxyPort))
	config := fmt.Sprintf(`http_port %s
		cache_effective_user %s
		cache deny all
		cache_mem 0
		access_log none
		cache_log /dev/null
		pid_filename none
		netdb_filename none
		pinger_enable off
		client_db off
		max_filedescriptors 4096
		visible_hostname proxy.test
		`, proxy, lab.Bob)
	file, err := h.writeFile("squid.conf", config+access)
	if err != nil {
		return "", err
	}

	// Killed, squid would leave its shared memory behind on the machine.
	const script = `mount -t tmpfs tmpfs /dev/shm && exec squid -N -d 1 -f "$0"`
	server, err := h.lab.Start(h.pinned(lab.Command("unshare", "--mount", "sh", "-c", script, file).As(lab.Root)))
	if err != nil {
		return "", err
	}
	return "http://" + proxy, h.awaitListener(server, proxy)
}

func (h *Host) awaitListener(server *lab.Process, addr string) error {
	for late := time.After(lab.Patience); ; {
		conn, err := h.lab.Host.Dial(context.Background(), "tcp", addr)
		if err == nil {
			return conn.Close()
		}
		select {
		case <-time.After(10 * time.Millisecond):
			continue
		case <-server.Exited():
		case <-late:
		}
		return fmt.Errorf("the proxy does not listen: %w: %s", err, server.Stderr())
	}
}
