// Package notables keeps gopacket's layers package from building its tables, in any program that imports both.
//
// They map every Ethernet type, PPP type and port to a name and a decoder, and filling them would take a third of a
// wall's start-up and 6 MB in each process. Without them a layer's DecodeFromBytes works as ever, but
// gopacket.NewPacket, the LayerType values and the String methods of protocol numbers do not.
package notables

import _ "unsafe" // for linkname

// layersInit is the head of the record from which the runtime initialises that package: runtime.initTask. Should a
// later Go name it otherwise, this is a variable of our own, and the tables are built after all.
//
//go:linkname layersInit github.com/google/gopacket/layers..inittask
var layersInit struct{ state, functions uint32 }

// This runs first, since packages start in the order of their paths as far as their imports allow.
func init() {
	const pending, done = 0, 2
	if layersInit.state == pending && layersInit.functions > 0 {
		layersInit.state = done
	}
}
