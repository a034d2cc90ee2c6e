// Package diskspace tells how full a disk is.
package diskspace
