package enforcer

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// ownAddrs follows the addresses of the host's interfaces, but for loopback's.
type ownAddrs struct {
	changes *os.File
	addrs   atomic.Pointer[[]netip.Addr] // sorted
}

// follow calls changed with the addresses, before it returns and then after each change until close.
func (o *ownAddrs) follow(changed func([]netip.Addr) error) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err == nil {
		o.changes = os.NewFile(uintptr(fd), "netlink")
		err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
	}
	if err == nil {
		err = o.read(changed)
	}
	if err != nil {
		return fmt.Errorf("follow the host's addresses: %w", err)
	}
	go func() {
		for message := make([]byte, 1); ; {
			// Any message means a change, and so does the error that tells of lost ones.
			if _, err := o.changes.Read(message); errors.Is(err, os.ErrClosed) {
				return
			}
			_ = o.read(changed) // the last addresses stand until the next change
		}
	}()
	return nil
}

func (o *ownAddrs) read(changed func([]netip.Addr) error) error {
	list, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	var addrs []netip.Addr
	for _, entry := range list {
		if prefix, err := netip.ParsePrefix(entry.String()); err == nil && !prefix.Addr().IsLoopback() {
			addrs = append(addrs, prefix.Addr())
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	o.addrs.Store(&addrs)
	return changed(addrs)
}

func (o *ownAddrs) all() []netip.Addr { return *o.addrs.Load() }

func (o *ownAddrs) has(addr netip.Addr) bool {
	_, found := slices.BinarySearchFunc(o.all(), addr, netip.Addr.Compare)
	return found
}

func (o *ownAddrs) close() {
	if o.changes != nil {
		o.changes.Close()
	}
}
