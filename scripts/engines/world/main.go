// World is the recording server of the engines' tests, and the one client that no real program is. It runs in the guest.
//
//	world serve CERT KEY    prints each request on ports 80, 443 and 8080, and each datagram to port 9999
//	world packet MAC FROM   sends one datagram to 203.0.113.20:9999 through a packet socket, by way of that gateway
package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

func main() {
	err := errors.New("usage: world serve CERT KEY | world packet MAC FROM")
	switch {
	case len(os.Args) != 4:
	case os.Args[1] == "serve":
		err = serve(os.Args[2], os.Args[3])
	case os.Args[1] == "packet":
		err = packet(os.Args[2], os.Args[3])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func serve(cert, key string) error {
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fmt.Println(r.Method, r.Host+r.URL.Path, r.Header.Get("Authorization"))
		fmt.Fprintln(w, "hello")
	})
	failed := make(chan error)
	go func() { failed <- http.ListenAndServe(":80", nil) }()
	go func() { failed <- http.ListenAndServe(":8080", nil) }()
	go func() { failed <- http.ListenAndServeTLS(":443", cert, key, nil) }()
	go func() {
		conn, err := net.ListenPacket("udp", ":9999")
		for err == nil {
			var from net.Addr
			_, from, err = conn.ReadFrom(make([]byte, 1))
			fmt.Println("datagram from", from)
		}
		failed <- err
	}()
	return <-failed
}

func packet(gateway, from string) error {
	mac, err := net.ParseMAC(gateway)
	if err != nil {
		return err
	}
	link, err := net.InterfaceByName("eth0")
	if err != nil {
		return err
	}
	ip := slices.Concat([]byte{0x45, 0, 0, 28, 0, 0, 0, 0, 64, unix.IPPROTO_UDP, 0, 0}, net.ParseIP(from).To4(), []byte{203, 0, 113, 20})
	var sum uint32
	for pair := range slices.Chunk(ip, 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	binary.BigEndian.PutUint16(ip[10:], ^uint16(sum+sum>>16))
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	to := unix.SockaddrLinklayer{Protocol: unix.ETH_P_IP >> 8, Ifindex: link.Index, Halen: 6} // in network byte order
	copy(to.Addr[:], mac)
	return unix.Sendto(fd, append(ip, 0x27, 0x0f, 0x27, 0x0f, 0, 8, 0, 0), 0, &to)
}
