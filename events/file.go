package events

// The reasons of a File event.
const (
	FileSetAside = "set_aside" // the command wrote a path that it may not; SavedAs has the file
	FileChanged  = "changed"   // a file that runs by itself was changed, and stays
	FileEnded    = "ended"     // a rule could not be held, so everything in the wall was killed
)
