package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

// An nginx is the machine's own, run on the lab's internet side, with HTTP on port 80 and HTTPS and HTTP/2 on 443.
type nginx struct {
	l      *labtest.Lab
	dir    string
	master *os.Process
}

const nginxConfig = `daemon off;
pid pid;
error_log error.log;
events { worker_connections 4096; }
http {
	log_format line '$request_method $request_uri $status';
	access_log access.log line;
	client_body_temp_path temp;
	proxy_temp_path temp;
	fastcgi_temp_path temp;
	scgi_temp_path temp;
	uwsgi_temp_path temp;
	server {
		listen %[1]s:80 backlog=4096;
		listen %[1]s:443 backlog=4096 ssl http2;
		ssl_certificate site.pem;
		ssl_certificate_key site.pem;
		ssl_protocols TLSv1.2 TLSv1.3;
		%[2]s
	}
}
`

// writeCertificate writes a certificate of the lab's for name, and its key, to one file.
func writeCertificate(l *labtest.Lab, path, name string) string {
	cert, err := l.CA.Issue(name)
	l.Must(err)
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	l.Must(err)
	text := slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	)
	return l.WriteFile(path, string(text), 0o644)
}

// startOnInternet runs a server program on the internet side until the test ends, and waits until it listens at addr.
func startOnInternet(l *labtest.Lab, addr, program string, args ...string) *os.Process {
	l.Need(program)
	path, err := l.LookPath(program)
	l.Must(err)
	cmd := exec.Command(path, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	l.Must(l.Internet.Do(cmd.Start))
	l.T.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	l.Eventually(program+" listens", func() bool {
		conn, err := l.Internet.Dial(l.T.Context(), "tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return cmd.Process
}

// startNginx serves name at addr, with those directives in its server block.
func startNginx(l *labtest.Lab, name string, addr netip.Addr, directives string) *nginx {
	n := &nginx{l: l, dir: filepath.Join(l.Dir, "nginx")}
	writeCertificate(l, n.dir+"/site.pem", name)
	l.WriteFile(n.dir+"/nginx.conf", fmt.Sprintf(nginxConfig, addr, directives), 0o644)
	n.master = startOnInternet(l, hostPort(addr, 443), "nginx", "-p", n.dir, "-c", "nginx.conf", "-e", "error.log")
	l.DNS.Set(name, 1, addr)
	l.Eventually("nginx has a worker", func() bool { return len(n.workers()) > 0 })
	return n
}

// workers returns the process ids of those that take new connections.
func (n *nginx) workers() []string {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", n.master.Pid))
	return slices.DeleteFunc(strings.Fields(string(children)), func(pid string) bool {
		title, _ := os.ReadFile("/proc/" + pid + "/cmdline")
		return strings.TrimRight(string(title), "\x00 ") != "nginx: worker process"
	})
}

// reload returns once the workers of the old configuration are shutting down.
func (n *nginx) reload() {
	old := n.workers()
	n.l.Must(n.master.Signal(syscall.SIGHUP))
	n.l.Eventually("nginx has reloaded", func() bool {
		now := n.workers()
		return len(now) > 0 && !slices.ContainsFunc(old, func(pid string) bool { return slices.Contains(now, pid) })
	})
}

func (n *nginx) reconfigure(addr netip.Addr, directives string) {
	n.l.WriteFile(n.dir+"/nginx.conf", fmt.Sprintf(nginxConfig, addr, directives), 0o644)
	n.reload()
}

// served returns a line for each request that nginx has acted on: "METHOD TARGET STATUS".
func (n *nginx) served() []string {
	return strings.Split(strings.TrimSpace(n.l.ReadFile(n.dir+"/access.log")), "\n")
}

// changeHostAddress gives the host another IPv4 address in place of its own, as joining another network does.
func changeHostAddress(l *labtest.Lab) {
	const script = `ip addr del $1/24 dev $3 && ip addr add 198.51.100.77/24 dev $3 && ip route replace default via $2`
	l.OK(lab.Shell(script, lab.HostV4, lab.GatewayV4, lab.Link).As(lab.Root))
}
