package registry

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agentwall/internal/failure"
	"agentwall/internal/lab/labtest"
)

const alice, bob = 60901, 60902

// newRegistry returns a registry that other users can reach.
func newRegistry(t *testing.T) registry {
	t.Helper()
	labtest.NeedRoot(t)
	dir, err := os.MkdirTemp("", "registry")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o755))
	return registry(filepath.Join(dir, "walls"))
}

func claim(t *testing.T, reg registry, uid uint32, name string) *Registration {
	t.Helper()
	r, err := reg.claim(uid, name)
	must(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

// withFilesOf runs f with uid's access to files.
func withFilesOf(uid int, f func()) {
	var wg sync.WaitGroup
	wg.Go(func() {
		runtime.LockOSThread() // the thread ends with us
		_, _ = unix.SetfsgidRetGid(uid)
		_, _ = unix.SetfsuidRetUid(uid)
		f()
	})
	wg.Wait()
}

func TestConcurrentClaimsGetDistinctNames(t *testing.T) {
	reg := newRegistry(t)
	claims := make([]*Registration, 12)
	var wg sync.WaitGroup
	for i := range claims {
		wg.Go(func() { claims[i], _ = reg.claim(alice, "") })
	}
	wg.Wait()
	walls, err := reg.walls(alice)
	must(t, err)
	if len(walls) != len(claims) {
		t.Fatalf("got %v", walls)
	}
	for i, wall := range walls {
		if want := fmt.Sprint("w", i+1); wall.Name != want {
			t.Errorf("wall %d is %s, want %s", i, wall.Name, want)
		}
		must(t, claims[i].Close())
	}
	if _, err := os.Stat(reg.dir(alice)); err == nil {
		t.Error("the user's directory was left behind")
	}
}

func TestNames(t *testing.T) {
	reg := newRegistry(t)
	claim(t, reg, alice, "build")
	claim(t, reg, bob, "build")
	claim(t, reg, alice, strings.Repeat("n", maxName))
	for _, name := range []string{"build", "..", ".x", "-x", "a/b", "a b", "é", "a\n", strings.Repeat("n", maxName+1)} {
		if _, err := reg.claim(alice, name); !errors.As(err, new(*failure.Error)) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestDeadSupervisorsAreClearedForEveryone(t *testing.T) {
	reg := newRegistry(t)
	live := claim(t, reg, bob, "live")
	dead, err := reg.claim(bob, "dead")
	must(t, err)
	dead.listener.Close()
	dead.lock.Close()
	if _, err := dead.entry.Dial(); !errors.Is(err, errEnded) {
		t.Errorf("a dead wall's socket gives %v", err)
	}
	mine := claim(t, reg, alice, "")
	if walls, _ := reg.walls(0); !slices.Equal(walls, []Entry{mine.entry, live.entry}) {
		t.Errorf("got %v", walls)
	}
}

// Whoever finds that a wall has ended may claim its name at once.
func TestWallListensUntilItsNameIsFree(t *testing.T) {
	reg := newRegistry(t)
	r := claim(t, reg, alice, "job")
	unlock, err := reg.lock()
	must(t, err)
	var lock unix.Stat_t
	must(t, unix.Stat(filepath.Join(string(reg), lockSuffix), &lock))
	closed := make(chan error)
	go func() { closed <- r.Close() }()

	waiter := regexp.MustCompile(fmt.Sprintf(`-> FLOCK .*:%d `, lock.Ino))
	for locks := []byte(nil); !waiter.Match(locks); time.Sleep(time.Millisecond) {
		locks, err = os.ReadFile("/proc/locks")
		must(t, err)
	}
	if conn, err := r.entry.Dial(); err != nil {
		t.Errorf("the name is still taken, and its socket gives %v", err)
	} else {
		conn.Close()
	}
	unlock()
	must(t, <-closed)
	claim(t, reg, alice, "job")
}

func TestOnlyTheOwnerGetsIn(t *testing.T) {
	reg := newRegistry(t)
	defer unix.Umask(unix.Umask(0o077))
	r := claim(t, reg, alice, "")
	withFilesOf(alice, func() {
		conn, err := reg.find(alice, "w1")
		if err != nil {
			t.Errorf("the owner cannot connect: %v", err)
			return
		}
		conn.Close()
		if os.Remove(r.entry.Socket) == nil {
			t.Error("the owner removed the socket")
		}
		if _, err := os.ReadFile(r.entry.base() + lockSuffix); err == nil {
			t.Error("the owner opened the lock")
		}
	})
	withFilesOf(bob, func() {
		if _, err := reg.walls(alice); err == nil {
			t.Error("another user listed the walls")
		}
		if _, err := r.entry.Dial(); !errors.Is(err, os.ErrPermission) {
			t.Errorf("another user's connection gives %v", err)
		}
	})
}

func TestRootNamesOthersWalls(t *testing.T) {
	reg := newRegistry(t)
	claim(t, reg, alice, "w1")
	claim(t, reg, bob, "w1")
	claim(t, reg, bob, "only")
	for _, c := range []struct {
		caller  uint32
		name    string
		problem string
	}{
		{0, "only", ""}, {0, "60902/w1", ""}, {0, "w1", "several users"}, {0, "w2", "no wall"},
		{alice, "w1", ""}, {alice, "only", "no wall"}, {alice, "60902/w1", "no wall"}, {alice, "../60902/w1", "no wall"},
	} {
		conn, err := reg.find(c.caller, c.name)
		if err == nil {
			conn.Close()
		}
		if (err == nil) != (c.problem == "") || err != nil && !strings.Contains(err.Error(), c.problem) {
			t.Errorf("uid %d finds %s: %v, want %q", c.caller, c.name, err, c.problem)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
