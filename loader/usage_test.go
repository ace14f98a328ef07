package loader

import (
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// awaitUsage adds to total until it has at least that much, and fails if it then has more than two FINs would add.
func (r *rig) awaitUsage(total *Usage, connections, sent, received uint64) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		all, err := r.Usage()
		must(r.t, err)
		for _, u := range all {
			if u.Dest != total.Dest || u.PID != os.Getpid() {
				r.t.Fatalf("unexpected usage: %+v", u)
			}
			total.Connections, total.Sent, total.Received = total.Connections+u.Connections, total.Sent+u.Sent, total.Received+u.Received
		}
		if total.Connections >= connections && total.Sent >= sent && total.Received >= received {
			break
		}
	}
	if total.Connections != connections || total.Sent-sent > 2 || total.Received-received > 2 {
		r.t.Fatalf("got %+v, want %d connections, %d bytes sent and %d received", *total, connections, sent, received)
	}
}

func carry(t *testing.T, from, to net.Conn, size int) {
	t.Helper()
	go from.Write(make([]byte, size)) //nolint:errcheck // the read fails too
	_, err := io.ReadFull(to, make([]byte, size))
	must(t, err)
}

func TestUsageCountsEachByteOnceWhetherOpenOrEnded(t *testing.T) {
	for _, addr := range []string{"192.0.2.7", "2001:db8::7"} {
		r := newRig(t, Config{Sealed: true, Meter: true}, "allow tcp://192.0.2.7:1-65535", "allow tcp://[2001:db8::7]:1-65535")
		s := listen(t, addr)
		total := Usage{Dest: s.at}

		client, server := r.mustDial(unix.SOCK_STREAM, s.at), s.accept()
		carry(t, client, server, 300_000)
		carry(t, server, client, 70_000)
		r.awaitUsage(&total, 1, 300_000, 70_000)
		carry(t, client, server, 500)
		client.Close()
		server.Close()
		r.awaitUsage(&total, 1, 300_500, 70_000)

		// One that is reset, and was never seen open.
		client, server = r.mustDial(unix.SOCK_STREAM, s.at), s.accept()
		carry(t, server, client, 1000)
		must(t, server.(*net.TCPConn).SetLinger(0))
		server.Close()
		if _, err := client.Read(make([]byte, 1)); err == nil {
			t.Fatal("the connection outlived its reset")
		}
		must(t, r.Reap(0))
		for range 3 {
			r.awaitUsage(&total, 2, 300_500, 71_000)
		}
		if len(r.meter.ended)+len(r.meter.advanced) > 0 {
			t.Errorf("idle entries are kept: %+v, %+v", r.meter.ended, r.meter.advanced)
		}
		if reports := r.drained(); len(reports) == 0 || reports[0].Outcome != Introduced || reports[0].PID != os.Getpid() {
			t.Errorf("the process was not introduced: %+v", reports)
		}
	}
}

func TestUsageCountsDatagramsThatPass(t *testing.T) {
	r := newRig(t, Config{Sealed: true, Meter: true}, "allow udp://192.0.2.7:123")
	allowed, denied := netip.MustParseAddrPort("192.0.2.7:123"), netip.MustParseAddrPort("192.0.2.8:123")
	fd := r.socket(allowed.Addr(), unix.SOCK_DGRAM)
	defer unix.Close(fd)
	for range 3 {
		must(t, unix.Sendto(fd, make([]byte, 48), 0, sockaddr(allowed)))
		if unix.Sendto(fd, make([]byte, 48), 0, sockaddr(denied)) == nil {
			t.Fatal("a denied datagram left")
		}
	}
	r.awaitUsage(&Usage{Dest: allowed}, 0, 3*48, 0)
}
