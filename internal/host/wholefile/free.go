package wholefile

// FreeBytes returns the room on the disk of dir, if the system tells.
func FreeBytes(dir string) (bytes int64, known bool) {
	d := diskOf(dir)
	return int64(d.freeBytes), d.totalBytes > 0
}
