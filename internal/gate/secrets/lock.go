package secrets

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// Claude Code's lock is a directory, which its holder touches every few seconds.
const (
	lockTouch    = 2 * time.Second
	lockStale    = 20 * time.Second // untouched for this long, it is a dead process's
	lockPatience = lockStale + 5*time.Second
	lockPoll     = 25 * time.Millisecond
)

// lock takes one of the locks that Claude Code keeps beside the file.
func (f File) lock(name string) (unlock func(), err error) {
	dir := int(f.Dir.Fd())
	for start := time.Now(); ; time.Sleep(lockPoll) {
		if err = unix.Mkdirat(dir, name, 0o700); !errors.Is(err, unix.EEXIST) || time.Since(start) > lockPatience {
			break
		}
		var st unix.Stat_t
		if unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && time.Since(time.Unix(st.Mtim.Unix())).Abs() > lockStale {
			_ = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) // someone else may have been first
		}
	}
	if err != nil {
		return nil, fmt.Errorf("take the lock %s: %w", name, err)
	}
	released := make(chan struct{})
	go func() {
		for touch := time.Tick(lockTouch); ; {
			select {
			case <-touch:
				_ = unix.UtimesNanoAt(dir, name, nil, unix.AT_SYMLINK_NOFOLLOW)
			case <-released:
				return
			}
		}
	}()
	return func() {
		released <- struct{}{}
		_ = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) // otherwise it goes stale
	}, nil
}
