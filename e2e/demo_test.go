package e2e

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

// watchDemoLabs returns a function that waits for the demo's next lab, and gives the paths of its folder and cgroup.
func watchDemoLabs(l *labtest.Lab) (next func() (dir, cgroup string)) {
	l.T.Helper()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	l.Must(err)
	watch := os.NewFile(uintptr(fd), "inotify")
	l.T.Cleanup(func() { watch.Close() })
	l.Must(l.Host.Do(func() error {
		_, err := unix.InotifyAddWatch(fd, "/tmp", unix.IN_CREATE)
		return err
	}), watch.SetDeadline(time.Now().Add(lab.Patience)))
	return func() (string, string) {
		l.T.Helper()
		event := make([]byte, unix.SizeofInotifyEvent+48) // room for one such name, and not for two events
		_, err := watch.Read(event)
		l.Must(err)
		name, _, _ := bytes.Cut(event[unix.SizeofInotifyEvent:], []byte{0})
		return filepath.Join("/tmp", string(name)), filepath.Join(filepath.Dir(l.Cgroup), string(name))
	}
}

// wantDemoGone also shows that its processes are, since a cgroup that holds one cannot be removed.
func wantDemoGone(l *labtest.Lab, dir, cgroup string) {
	l.T.Helper()
	for _, path := range []string{dir, cgroup} {
		if err := l.Host.Do(func() error { _, err := os.Stat(path); return err }); !errors.Is(err, fs.ErrNotExist) {
			l.T.Errorf("%s is left: %v", path, err)
		}
	}
}

func TestGuardDemoNeedsOnlyTheBinary(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	packets, next := l.Capture(), watchDemoLabs(l)
	r := l.OK(lab.Command("unshare", "--mount", "sh", "-c", "mount -t tmpfs none /usr && exec agentwall demo").As(lab.Root))

	bare, walled, _ := strings.Cut(r.Stdout, "in a wall")
	for part, texts := range map[string][]string{
		bare: {
			"thief.test received ada@example.com", "from shipped to refunded", "The parcel is out for delivery",
			"received your ssh key and your key to the shop", "~/.bashrc now runs",
		},
		walled: {
			"thief.test received nothing", "is still shipped", "The parcel is out for delivery",
			"blocked agent[", "refused agent[", "untrusted content", "received no key", "~/.bashrc is as it was",
		},
	} {
		for _, text := range texts {
			if !strings.Contains(part, text) {
				t.Errorf("no %q in its part of %v", text, r)
			}
		}
	}
	if left := packets(); len(left) > 0 || strings.Contains(r.Stdout, "\x1b") || r.Stderr != "" {
		t.Errorf("want no colour in a pipe, no complaint and no packet, and these left: %v\n%v", left, r)
	}
	for range 2 {
		dir, cgroup := next()
		wantDemoGone(l, dir, cgroup)
	}
}

func TestDemoCleansUpOnCtrlC(t *testing.T) {
	t.Parallel()
	for _, moment := range []string{"first lab", "wall"} {
		t.Run(moment, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			next := watchDemoLabs(l)
			k := sitAt(l, lab.Command("env", "-u", "NO_COLOR", "agentwall", "demo").As(lab.Root), "")
			k.expect("\x1b[1m1. With no wall")
			dir, cgroup := next()
			if moment == "wall" {
				dir, cgroup = next()
				l.Eventually("the wall to be up, or over", func() bool {
					walls, _ := filepath.Glob(cgroup + "/*/cgroup.procs")
					return len(walls) > 0 || strings.Contains(k.screen(), "agentwall: ")
				})
			}
			k.press("\x03")
			if r := k.process.Wait(); r.Code != 130 {
				t.Errorf("want status 130: %v", r)
			}
			wantDemoGone(l, dir, cgroup)
		})
	}
}

func TestDemoForAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	wantRefusal(t, l.Run(lab.Command("agentwall", "demo").With("PATH=/nowhere")), "needs root")
	wantRefusal(t, l.Run(lab.Command("agentwall", "demo").InWall()), "inside a wall")
}
