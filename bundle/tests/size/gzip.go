// Compresses its input with Go's own gzip: gzip LEVEL WRITE_SIZE.
package main

import (
	"compress/gzip"
	"io"
	"os"
	"strconv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	out := must(gzip.NewWriterLevel(os.Stdout, must(strconv.Atoi(os.Args[1]))))
	size := must(strconv.Atoi(os.Args[2]))
	for rest := must(io.ReadAll(os.Stdin)); len(rest) > 0; {
		rest = rest[must(out.Write(rest[:min(size, len(rest))])):]
	}
	must(0, out.Close())
}
