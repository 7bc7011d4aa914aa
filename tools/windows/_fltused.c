/* Every object that uses floating point refers to this variable. Nothing reads it. */

int _fltused;
