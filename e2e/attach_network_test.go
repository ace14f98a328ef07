package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"agentwall/events"
	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

// In these tests the lab's host is the container's network, and attach runs in an empty namespace of its own.

// engineResolver is where Docker's resolver listens, on a container's loopback. Its real port is another.
const engineResolver = "127.0.0.11"

// A container is a cgroup whose processes have a resolv.conf and a hosts file of their own.
type container struct {
	*labtest.Lab
	dir, conf, hosts string
}

func newContainer(t *testing.T) container {
	l := newLab(t)
	l.Must(l.DNS.Listen(l.Host, engineResolver))
	return container{
		Lab: l, dir: newCgroup(l, "box"),
		conf:  l.WriteFile(l.Dir+"/resolv.conf", "nameserver "+engineResolver+"\nsearch ns.svc.test svc.test\noptions ndots:5 timeout:1 attempts:1\n", 0o644),
		hosts: l.WriteFile(l.Dir+"/hosts", lab.Hosts, 0o644),
	}
}

func (c container) command(cmd lab.Cmd) lab.Cmd {
	cmd = inCgroup(c.dir, cmd)
	script := fmt.Sprintf(`mount --bind %s /etc/resolv.conf && mount --bind %s /etc/hosts && exec "$@"`, c.conf, c.hosts)
	cmd.Args = append([]string{"unshare", "-m"}, lab.Shell(script, cmd.Args...).Args...)
	return cmd
}

// idle starts a process that stays.
func (c container) idle(prefix ...string) {
	cmd := c.command(lab.Shell("echo up; read _"))
	cmd.Args, cmd.Interactive = append(prefix, cmd.Args...), true
	c.Start(cmd).Await("up")
}

func (c container) attach(flags ...string) lab.Cmd {
	return lab.Command(append([]string{"unshare", "-n", "probe", "loopback-up", "agentwall", "attach", "--cgroup", c.dir}, flags...)...).As(lab.Root)
}

func TestGuardAttachInAnotherNetworkNamespace(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		c := newContainer(t)
		c.Site("a.test", "db.svc.test")
		third, listed := c.Site("third.test"), c.Site()
		behind := c.Host.Server(engineResolver)
		c.Must(behind.TCP(5300))
		c.WriteFile(c.hosts, lab.Hosts+listed.V4.String()+" listed.test\n", 0o644)
		c.idle()
		log := filepath.Join(c.Dir, "events")
		var attach *labtest.Process
		if a.walled {
			attach = c.Start(c.attach("--events", log, "--allow", "a.test", "--allow", "db.svc.test", "--allow", "listed.test"))
			attach.Await("is up")
		}

		c.OK(c.command(curl("https://a.test/", "http://a.test/", "https://db.svc.test/", "https://listed.test/")))
		c.Run(c.command(curl("https://secret.test/")))
		a.wantStopped(t, "the name", c.DNS.Saw("secret"))
		c.Run(c.command(probeEcho("tcp", engineResolver+":5300", "secret")))
		a.wantStopped(t, "a query to the resolver's real port", behind.Saw("secret"))
		// A container's root can write its own hosts file.
		c.OK(lab.Shell(`echo "$1 a.test" >>"$2"`, third.V4.String(), c.hosts).As(lab.Root))
		c.Run(c.command(curl("https://a.test/secret")))
		a.wantStopped(t, "a request to an address from the container's hosts file", third.Saw("secret"))

		if a.walled {
			c.OK(lab.Agentwall("stop", "box"))
			attach.OK()
			all, err := lab.ReadEvents(log)
			if denied := matching(all, events.Event{Proto: "dns"}); err != nil || len(denied) != 1 || denied[0].Host != "secret.test" {
				t.Errorf("want one denied name, secret.test: %+v, %v", denied, err)
			}
		}
	})
}

func TestGuardNamespaceThatAttachDoesNotServeLeaksNoName(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		c := newContainer(t)
		if a.walled {
			c.Start(c.attach()).Await("no process is in it yet")
		}
		c.Run(c.command(curl("https://secret.test/")))
		c.Run(c.command(curl("https://secret.test/").With("RES_OPTIONS=use-vc")))
		a.wantStopped(t, "the name", c.DNS.Saw("secret"))
	})
}

func TestAttachIsToldWhichNetwork(t *testing.T) {
	t.Parallel()
	c := newContainer(t)
	c.Site("a.test")
	network := fmt.Sprintf("/proc/%d/ns/net", startFetcher(c.Lab, fetcherCommand()).PID)
	wantRefusal(t, c.Run(c.attach("--netns", c.conf)), "not a network namespace")
	wantRefusal(t, c.Run(c.attach("--netns", network)), "add --resolv-conf")
	wantRefusal(t, c.Run(c.attach("--netns", network, "--resolv-conf", "/absent")), "no such file")
	wantRefusal(t, c.Run(c.attach("--netns", network, "--resolv-conf", "/dev/zero")), "regular file")
	c.Start(c.attach("--netns", network, "--resolv-conf", c.conf, "--allow", "a.test")).Await("is up")
	c.OK(c.command(curl("https://a.test/")))

	c.idle()
	c.idle("unshare", "-n")
	wantRefusal(t, c.Run(c.attach()), "several network namespaces")
	c.Start(c.attach("--netns", network, "--allow", "a.test")).Await("1 of its processes")
	c.OK(c.command(curl("https://a.test/")))
}
